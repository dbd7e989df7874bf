// kernels/op.h defines the activations. ACTIVATION is one more than their number there.
float activated(float gate, float up, float limit)
{
    precise float g = ACTIVATION > 1 ? min(gate, limit) : gate,
                  u = ACTIVATION > 1 ? clamp(up, -limit, limit) : up;
    precise float result =
        ACTIVATION == 3 ? g * logistic(1.702 * g) * (u + 1) : g * logistic(g) * u;
    return result;
}
