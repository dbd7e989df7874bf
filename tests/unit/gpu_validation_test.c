// The other GPU tests count on tests/with-lavapipe to kill a program that forgets a barrier.
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>
#include <volk.h>

#define INFO(name) .sType = VK_STRUCTURE_TYPE_##name##_INFO

static void must(VkResult result)
{
    if (result != VK_SUCCESS)
        _exit(1);
}

static VkDevice open_device(void)
{
    VkInstance instance;
    must(volkInitialize());
    must(vkCreateInstance(&(VkInstanceCreateInfo){INFO(INSTANCE_CREATE)}, NULL, &instance));
    volkLoadInstance(instance);

    VkPhysicalDevice lavapipe;
    must(vkEnumeratePhysicalDevices(instance, &(uint32_t){1}, &lavapipe));
    VkDeviceQueueCreateInfo queue = {INFO(DEVICE_QUEUE_CREATE), .queueCount = 1,
                                     .pQueuePriorities = &(float){1}};
    VkDeviceCreateInfo info = {INFO(DEVICE_CREATE), .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queue};
    VkDevice device;
    must(vkCreateDevice(lavapipe, &info, NULL, &device));
    return device;
}

static void record_two_writes(VkDevice device, bool barrier_between)
{
    VkBuffer buffer;
    VkDeviceMemory memory;
    VkBufferCreateInfo buffer_info = {INFO(BUFFER_CREATE), .size = 256,
                                      .usage = VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    VkMemoryAllocateInfo memory_info = {INFO(MEMORY_ALLOCATE), .allocationSize = 4096};
    must(vkCreateBuffer(device, &buffer_info, NULL, &buffer));
    must(vkAllocateMemory(device, &memory_info, NULL, &memory));
    must(vkBindBufferMemory(device, buffer, memory, 0));

    VkCommandBuffer commands;
    VkCommandPoolCreateInfo pool_info = {INFO(COMMAND_POOL_CREATE)};
    VkCommandBufferAllocateInfo info = {INFO(COMMAND_BUFFER_ALLOCATE), .commandBufferCount = 1};
    must(vkCreateCommandPool(device, &pool_info, NULL, &info.commandPool));
    must(vkAllocateCommandBuffers(device, &info, &commands));
    must(vkBeginCommandBuffer(commands, &(VkCommandBufferBeginInfo){INFO(COMMAND_BUFFER_BEGIN)}));

    VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, VK_ACCESS_TRANSFER_WRITE_BIT,
                               VK_ACCESS_TRANSFER_WRITE_BIT};
    VkPipelineStageFlags stage = VK_PIPELINE_STAGE_TRANSFER_BIT;
    vkCmdFillBuffer(commands, buffer, 0, VK_WHOLE_SIZE, 1);
    if (barrier_between)
        vkCmdPipelineBarrier(commands, stage, stage, 0, 1, &barrier, 0, NULL, 0, NULL);
    vkCmdFillBuffer(commands, buffer, 0, VK_WHOLE_SIZE, 2);
}

static int status_of_two_writes(bool barrier_between)
{
    pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        close(STDOUT_FILENO); // the layer's complaint is expected
        record_two_writes(open_device(), barrier_between);
        _exit(0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    return status;
}

static void only_a_missing_barrier_is_fatal(void **state)
{
    (void)state;
    assert_int_equal(status_of_two_writes(true), 0);
    assert_int_equal(WTERMSIG(status_of_two_writes(false)), SIGTRAP);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_a_missing_barrier_is_fatal)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
