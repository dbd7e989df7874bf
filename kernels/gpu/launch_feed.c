// Makes the inputs of a side's products.
#include "kernels/gpu/launch.h"

// These three say where the feed's values come from, and return the constants that go with that.

static struct prepare_constants from_residual(struct prepare_arguments *arguments,
                                              const struct layout *layout,
                                              const struct placed_op *placed)
{
    arguments->values = placed->earlier_residual;
    arguments->value_stride = layout->ops->width;
    arguments->weights = placed->norm;
    return (struct prepare_constants){.SOURCE = placed->op->kind == OP_HEAD ? SOURCE_OUTPUT_NORM
                                                                            : SOURCE_NORM,
                                      .CHOICES = placed->earlier_choices};
}

static struct prepare_constants from_experts(struct prepare_arguments *arguments,
                                             const struct layout *layout,
                                             const struct experts *experts)
{
    arguments->live = layout->tallies + EXPERT_LISTS * sizeof(uint32_t);
    arguments->columns *= experts->used;
    arguments->gates = layout->expert_projected;
    arguments->values = arguments->gates + experts->down.inputs * sizeof(float);
    arguments->gate_stride = arguments->value_stride = experts->gate_up.outputs;
    arguments->limit = experts->limit;
    return (struct prepare_constants){.SOURCE = SOURCE_ACTIVATION,
                                      .ACTIVATION = 1 + experts->activation};
}

static struct prepare_constants from_mixer(struct prepare_arguments *arguments,
                                           const struct layout *layout,
                                           const struct placed_op *placed)
{
    const struct op *op = placed->op;
    arguments->gates = layout->projected;
    arguments->gate_stride = layout_stride(op->in.outputs);
    arguments->values = layout->mixed;
    arguments->value_stride = op->out.inputs;
    if (op->kind == OP_ATTENTION) {
        arguments->weights = layout->statistics;
        arguments->sinks = placed->attention.sinks;
        return (struct prepare_constants){.SOURCE = op->attention.gated ? SOURCE_GATED_ATTENTION
                                                                        : SOURCE_ATTENTION,
                                          .HEAD = op->attention.head_size,
                                          .SINKS = op->attention.sinks != NULL};
    }
    if (op->kind == OP_DELTA_NET) {
        const struct delta_net *net = &op->delta_net;
        arguments->gates += delta_net_channels(net) * sizeof(float);
        arguments->weights = placed->delta_net.head_norm;
        arguments->key_heads = net->grouped ? net->key_heads : net->value_heads;
        return (struct prepare_constants){.SOURCE = SOURCE_DELTA_NET, .HEAD = net->head_size};
    }
    arguments->values = layout->projected + op->out.inputs * sizeof(float);
    arguments->value_stride = arguments->gate_stride;
    return (struct prepare_constants){.SOURCE = SOURCE_ACTIVATION,
                                      .ACTIVATION = 1 + ACTIVATION_SILU};
}

bool launch_feeds(const struct launcher *launcher, const struct placed_op *op, enum side side)
{
    const struct layout *layout = launcher->layout;
    bool launched = false;
    FOR_EACH_BANK (bank, &op->sides[side]) {
        if (!bank->makes_feed)
            continue;
        struct prepare_arguments arguments = {
            .live = launch_live_rows(launcher, op),
            .rows = layout->step + layout->offsets.rows,
            .output_rows = layout->step + layout->offsets.output_rows,
            .choices = layout->choices,
            .expert_results = layout->expert_results,
            .next_residual = op->residual,
            .signs = bank->signs,
            .feed = layout->feeds[bank->feed],
            .columns = launcher->width,
            .epsilon = layout->ops->epsilon,
        };
        struct prepare_constants constants =
            side == SIDE_OUT    ? from_mixer(&arguments, layout, op)
            : side == SIDE_DOWN ? from_experts(&arguments, layout, &op->op->experts)
                                : from_residual(&arguments, layout, op);
        constants.INPUTS = bank->inputs;
        constants.HEAD = constants.HEAD ? constants.HEAD : 32;
        constants.HADAMARD = bank->hadamard;
        constants.PRODUCT = bank_product(bank, launcher->method);
        constants.GROUP = GREATER(bank->group, 32);
        // Each workgroup of a norm reads the whole row, which is dear if it also adds up experts.
        struct rotating shape = rotating_for(launcher, bank, constants.CHOICES ? 2048 : 512);
        struct gpu_grid grid = {DIVIDE_UP(bank->inputs, shape.values), arguments.columns, 1};
        LAUNCH(launcher,
               shader_variant(&prepare_shader, shape.threads, &constants, sizeof constants), grid,
               arguments);
        launched = true;
    }
    return launched;
}
