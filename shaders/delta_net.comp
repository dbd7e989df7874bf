#version 460
// The gated delta net of one run, as a loop over its tokens with the state in registers. A
// workgroup takes VALUES rows of one head's state; eight lanes share OWN_VALUES of them. The
// convolution, the gates and the lengths of q and k are worked out for TOKENS tokens at a time, in
// shared memory.
//
// A slot's tail holds the raw inputs of the three rows before its stored state and of the pending
// rows after it. Accepted pending rows are simply the loop's first tokens, with no output. Tails
// come in pairs, since other workgroups still read the old one while this one writes the new.
#include "shaders/common.glsl"
DELTA_NET_CONSTANTS(CONSTANT)
ARGUMENTS(delta_net_arguments)

const uint QUADS = HEAD / 4, OWN_QUADS = QUADS / DELTA_LANES;
const uint STAGED = 2 * QUADS + VALUES / 4; // quads of q, k and v for one token

shared vec4 staged[TOKENS][STAGED];
shared vec2 gates[TOKENS];       // decay, beta
shared float shrinks[TOKENS][2]; // to unit length, for q and k

step_run run;
uint head, first_value, channels;
vec4 state[OWN_VALUES][OWN_QUADS];

uint64_t tail_row(uint which, uint row)
{
    return row_address(args.tails, (run.slot * 2 + which) * args.tail_rows + row, args.tail_stride);
}

// Raw row i counts from DELTA_HISTORY rows before the loop's first token.
bool in_tail(uint i)
{
    return i < DELTA_HISTORY + run.replayed;
}

uint64_t raw_row(uint i)
{
    return in_tail(i) ? tail_row(run.tail, i)
                      : row_address(args.projected,
                                    run.first_row + i - DELTA_HISTORY - run.replayed, args.stride);
}

vec4 raw_channels(uint i, uint quad)
{
    vec4 values = load_vec4(raw_row(i), quad);
    return run.fresh != 0 && i < DELTA_HISTORY ? vec4(0) : values;
}

// Alphas, then betas. A tail leaves out the z that lies before them in a projected row.
float raw_gate(uint i, uint index)
{
    return load_float(raw_row(i), channels + (in_tail(i) ? 0 : args.value_heads * HEAD) + index);
}

float softplus(float x)
{
    // log(1 + small) loses the small part's digits.
    precise float small = exp(-abs(x));
    precise float result =
        max(x, 0) + (small < 0.01 ? small * (1 - small * (0.5 - small / 3)) : log(1 + small));
    return result;
}

void stage(uint first, uint count)
{
    uint key_head = head / args.neighbours % args.key_heads,
         last_first = THREADS - 1 - thread_index();
    if (last_first < count) {
        uint i = first + last_first + DELTA_HISTORY;
        precise float rate = load_float(args.decay_rate, head) *
                             softplus(raw_gate(i, head) + load_float(args.decay_bias, head));
        gates[last_first] = vec2(exp(rate), logistic(raw_gate(i, args.value_heads + head)));
    }
    UNROLLED(turn, DIVIDE_UP(TOKENS * STAGED, THREADS)) {
        uint item = turn * THREADS + thread_index(), token = item / STAGED, place = item % STAGED;
        uint quad = place < 2 * QUADS
                        ? (place / QUADS * args.key_heads + key_head) * QUADS + place % QUADS
                        : (2 * args.key_heads + head) * QUADS + first_value / 4 + place - 2 * QUADS;
        precise vec4 sum = vec4(0);
        UNROLLED(tap, 4) {
            vec4 weights;
            UNROLLED(e, 4) weights[e] = load_vec4(args.convolution, 4 * quad + e)[tap];
            sum = fma(weights, raw_channels(first + min(token, count - 1) + tap, quad), sum);
        }
        sum *= logistic(sum);
        if (token < TOKENS)
            staged[token][place] = sum;
    }
    barrier();
    UNROLLED(turn, DIVIDE_UP(2 * TOKENS * DELTA_LANES, THREADS)) {
        uint item = min((turn * THREADS + thread_index()) / DELTA_LANES, 2 * TOKENS - 1);
        precise vec4 squares = vec4(0);
        UNROLLED(i, OWN_QUADS) {
            vec4 x =
                staged[item / 2][item % 2 * QUADS + i * DELTA_LANES + thread_index() % DELTA_LANES];
            squares = fma(x, x, squares);
        }
        precise float shrink = inversesqrt(lanes_sum(total(squares), DELTA_LANES) + args.epsilon);
        if (turn * THREADS + thread_index() == item * DELTA_LANES)
            shrinks[item / 2][item % 2] = shrink;
    }
    barrier();
}

uint own_value(uint v)
{
    return v * (VALUES / OWN_VALUES) + thread_index() / DELTA_LANES;
}

float state_times(uint v, vec4 vector[OWN_QUADS])
{
    precise vec4 sums = vec4(0);
    UNROLLED(i, OWN_QUADS) sums = fma(state[v][i], vector[i], sums);
    return lanes_sum(total(sums), DELTA_LANES);
}

void advance(uint token, uint staged_token)
{
    uint lane = thread_index() % DELTA_LANES;
    vec4 q[OWN_QUADS], k[OWN_QUADS];
    UNROLLED(i, OWN_QUADS) {
        q[i] = staged[staged_token][i * DELTA_LANES + lane];
        k[i] = staged[staged_token][QUADS + i * DELTA_LANES + lane];
    }
    float decay = gates[staged_token].x, beta = gates[staged_token].y,
          key_shrink = shrinks[staged_token][1];
    precise float results[OWN_VALUES];
    UNROLLED(v, OWN_VALUES) {
        float wanted = staged[staged_token][2 * QUADS + own_value(v) / 4][own_value(v) % 4];
        precise float change =
            fma(state_times(v, k), -decay * key_shrink, wanted) * (beta * key_shrink);
        UNROLLED(i, OWN_QUADS) {
            precise vec4 updated = fma(k[i], vec4(change), state[v][i] * decay);
            state[v][i] = updated;
        }
        results[v] = state_times(v, q) * (shrinks[staged_token][0] * inversesqrt(float(HEAD)));
    }
    if (lane == 0 && token >= run.replayed)
        UNROLLED(v, OWN_VALUES)
            ITEM(float,
                 row_address(args.mixed, run.first_row + token - run.replayed,
                             args.value_heads * HEAD),
                 head *HEAD + first_value + own_value(v)) = results[v];
}

#define STORED_STATE(v, i)                                                                         \
    ITEM(vec4, row_address(args.states, run.slot *args.value_heads + head, HEAD * HEAD),           \
         (first_value + own_value(v)) * QUADS + i * DELTA_LANES + thread_index() % DELTA_LANES)

void store_state()
{
    UNROLLED(v, OWN_VALUES)
        UNROLLED(i, OWN_QUADS) STORED_STATE(v, i) = state[v][i];
}

// The run's workgroups share the copying evenly, whichever channels they use themselves.
void write_tail(uint settled)
{
    uint quads = channels / 4, width = quads + 2 * args.value_heads;
    [[dont_unroll]] for (uint item = gl_WorkGroupID.x * THREADS + thread_index();
                         item < (DELTA_HISTORY + run.pending) * width;
                         item += gl_NumWorkGroups.x * THREADS) {
        uint row = item / width, place = item % width;
        if (place < quads)
            ITEM(vec4, tail_row(run.tail ^ 1, row), place) = raw_channels(settled + row, place);
        else
            ITEM(float, tail_row(run.tail ^ 1, row), channels + place - quads) =
                raw_gate(settled + row, place - quads);
    }
}

void main()
{
    if (is_idle(args.counts + 4, gl_WorkGroupID.y))
        return;
    run = load_step_run(args.runs, gl_WorkGroupID.y);
    head = gl_WorkGroupID.x / (HEAD / VALUES);
    first_value = gl_WorkGroupID.x % (HEAD / VALUES) * VALUES;
    channels = (2 * args.key_heads + args.value_heads) * HEAD;
    UNROLLED(v, OWN_VALUES)
        UNROLLED(i, OWN_QUADS) {
            vec4 stored = STORED_STATE(v, i);
            state[v][i] = run.fresh != 0 ? vec4(0) : stored;
        }

    uint tokens = run.replayed + run.rows, settled = tokens - run.pending;
    write_tail(settled);
    [[dont_unroll]] for (uint first = 0; first < tokens; first += TOKENS) {
        uint count = min(TOKENS, tokens - first);
        if (first > 0)
            barrier();
        stage(first, count);
        [[dont_unroll]] for (uint t = 0; t < count; t++) {
            if (first + t == settled)
                store_state();
            advance(first + t, t);
        }
    }
    if (run.pending == 0)
        store_state();
}
