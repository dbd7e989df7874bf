#include "runtime/base/log.h"
#include "runtime/cli/command.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EXIT_USAGE = 2 };

static const struct command *const commands[] = {
    &serve_command, &ask_command,  &ctl_command,   &bridge_command, &selftest_command,
    &plan_command,  &tune_command, &bench_command, &score_command,
};

static const char *const operand_names[] = {
    [OPERAND_MODEL] = "MODEL",       [OPERAND_ANY_MODEL] = "[MODEL]", [OPERAND_TEXT] = "[TEXT]",
    [OPERAND_COMMAND] = "[COMMAND]", [OPERAND_TTY] = "TTY",
};

static void print_overview(FILE *stream)
{
    fputs("Usage: trivet COMMAND [OPTIONS]\n\n"
          "Serves one language model from a GGUF file.\n\n",
          stream);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(stream, "  %-8s %-9s %s\n", commands[i]->name, operand_names[commands[i]->operand],
                commands[i]->summary);
    fputs("\n'trivet COMMAND --help' lists the options; 'trivet --version' gives the version.\n",
          stream);
}

static void print_help(const struct command *command)
{
    printf("Usage: trivet %s %s [OPTIONS]\n%s\n\n", command->name, operand_names[command->operand],
           command->summary);
    settings_print_help(command->groups);
}

static const struct command *command_named(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (!strcmp(commands[i]->name, name))
            return commands[i];
    return NULL;
}

static bool take_model(struct settings *settings, struct error *error)
{
    if (settings->word_count > 1)
        return FAIL(error, "one model at a time: '%s' is an argument too many", settings->words[1]);
    if (settings->word_count == 1 && snprintf(settings->model, sizeof settings->model, "%s",
                                              settings->words[0]) >= (int)sizeof settings->model)
        return FAIL(error, "the model's path is longer than %d bytes", SETTING_TEXT_MAX - 1);
    return true;
}

static bool check_usage(const struct command *command, struct settings *settings,
                        struct error *error)
{
    if (command->operand <= OPERAND_ANY_MODEL && !take_model(settings, error))
        return false;
    if (command->operand == OPERAND_MODEL && !*settings->model)
        return FAIL(error, "name a model's GGUF file");
    return !command->check || command->check(settings, error);
}

static int run_command(const struct command *command, int count, char **arguments)
{
    struct settings settings;
    struct error error;
    if (!settings_read(&settings, command->groups, count, arguments, &error) ||
        (!settings.help && !check_usage(command, &settings, &error))) {
        log_line("%s (see trivet %s --help)", error.text, command->name);
        return EXIT_USAGE;
    }
    if (settings.help) {
        print_help(command);
    } else if (!command->run(&settings, &error)) {
        if (*error.text)
            log_line("%s", error.text);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}

static int dispatch(int count, char **arguments)
{
    if (count == 0) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    const char *name = arguments[0];
    const struct command *command = command_named(name);
    if (command)
        return run_command(command, count - 1, arguments + 1);
    if (!strcmp(name, "--version")) {
        puts("trivet " VERSION);
    } else if (!strcmp(name, "--help") || !strcmp(name, "-h") || !strcmp(name, "help")) {
        command = count > 1 ? command_named(arguments[1]) : NULL;
        if (command)
            print_help(command);
        else
            print_overview(stdout);
    } else {
        log_line("no command is called '%s' (see trivet --help)", name);
        return EXIT_USAGE;
    }
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    int status = dispatch(argc - 1, argv + 1);
    if (status == EXIT_SUCCESS && (fflush(stdout) != 0 || ferror(stdout))) {
        log_line("cannot write the output: %s", strerror(errno));
        return EXIT_FAILURE;
    }
    return status;
}
