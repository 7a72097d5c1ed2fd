/* For each observed value: its option count, or 0 for a Box value, and its first option. */
static const struct { int option_count; ${name}_number start; } ${name}_categories[] = {
${categories}
};
/* A head computes one action value: the argmax of its options, or centre + radius * output. */
static const struct {
    int option_count, rounds;
    float centre, radius;
    ${name}_number low, high, start;
} ${name}_heads[] = {
${heads}
};
static const unsigned char ${name}_is_binary[] = {
${is_binary}
};

static inline int ${name}_select_action(
    ${name}_state *state, const ${name}_number *observation, const unsigned char *mask, ${name}_number *action
) {
    long input = 0;
    for (long index = 0; index < ${controller_observation_size}; index++) {
        int option_count = ${name}_categories[index].option_count;
        ${name}_number observed = observation[index] - ${name}_categories[index].start;
        if (!option_count) ${name}_set_input(state, input++, observation[index]);
        else if (observed < 0 || observed >= option_count || observed != (int)observed) return 0;
        for (int option = 0; option < option_count; option++) ${name}_set_input(state, input++, observed == option);
    }
    const float *outputs = ${name}_run_network(state);
    long output = 0;
    for (long head = 0; head < ${NAME}_ACTIONS; head++) {
        int option_count = ${name}_heads[head].option_count;
        int mask_entry = ${name}_get_mask(observation, mask, output);
        ${name}_number value = 0;
        float best_output = -INFINITY;
        for (int option = 0; option < option_count; option++) {
            if (${name}_get_mask(observation, mask, output + option) && outputs[output + option] > best_output) {
                best_output = outputs[output + option];
                value = option;
            }
        }
        if (!option_count) value = ${name}_heads[head].centre + ${name}_heads[head].radius * outputs[output];
        if (${name}_is_binary[output] && mask_entry < 2) value = mask_entry;
        if (${name}_heads[head].rounds) value = rintf((float)value);
        if (value < ${name}_heads[head].low) value = ${name}_heads[head].low;
        if (value > ${name}_heads[head].high) value = ${name}_heads[head].high;
        action[head] = value + ${name}_heads[head].start;
        output += option_count ? option_count : 1;
    }
    return 1;
}
