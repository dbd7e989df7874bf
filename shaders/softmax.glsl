// A partial result of attention covers some of a query's keys. Its statistics are the largest score
// and the sum of exp2(score - largest), and its values are weighted by those same terms.
const vec2 NO_KEYS = vec2(-1e30, 0);

// Adds `other` to `statistics`. Returns the factors for the values of the two.
vec2 merge_statistics(inout vec2 statistics, vec2 other)
{
    float largest = max(statistics.x, other.x);
    precise vec2 factors = exp2(vec2(statistics.x, other.x) - largest);
    precise float sum = fma(statistics.y, factors.x, other.y * factors.y);
    statistics = vec2(largest, sum);
    return factors;
}

vec2 merge_values(vec2 values, vec2 other, vec2 factors)
{
    precise vec2 merged = fma(values, factors.xx, other * factors.y);
    return merged;
}
