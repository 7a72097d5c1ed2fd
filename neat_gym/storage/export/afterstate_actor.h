static const float ${name}_tie_tolerance = ${tie_tolerance};
/* For each view and input, its index in the afterstate. */
static const ${view_index_type} ${name}_view_indices[] = {
${view_indices}
};

/* Score each legal move's afterstate, summed over its views. Select the first of the best moves. */
static inline int ${name}_select_action(
    ${name}_state *state, const ${name}_number *observation, const unsigned char *mask, ${name}_number *action
) {
    const int is_board = ${is_board}; /* If so, a move marks an empty cell with 1. */
    float best_score = -INFINITY;
    action[0] = 0;
    for (long move = ${NAME}_OPTIONS - 1; move >= 0; move--) {
        const ${name}_number *values = observation + ${array_offset} + move * ${move_stride};
        float score = 0;
        if (!${name}_get_mask(observation, mask, move) || (is_board && values[move] != 0)) continue;
        for (long view = 0; view < ${view_count}; view++) {
            for (long input = 0; input < ${input_count}; input++) {
                long index = ${name}_view_indices[view * ${input_count} + input];
                ${name}_set_input(state, input, is_board && index == move ? 1 : values[index]);
            }
            score += ${name}_run_network(state)[0];
        }
        best_score = fmaxf(best_score, score);
        if (score >= best_score - ${name}_tie_tolerance) action[0] = move;
    }
    return 1;
}
