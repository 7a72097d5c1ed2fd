/* A controller for ${env}, evolved by neat_gym. C99, with no allocation. Format version ${format_version}.
 *
${summary}
 *
 *     ${name}_state state = {0};      at the start of each episode
 *     ${name}_act(&state, observation, mask, action);
 *
 * observation: ${NAME}_OBSERVATIONS values in row-major order, one for each discrete value (${observation_layout})
 * action: ${NAME}_ACTIONS values, likewise (${action_layout})
 * mask: NULL, or ${NAME}_OPTIONS entries. 0 forbids an option. 0 or 1 fixes a binary value, and 2 leaves it unmasked.
 *       With NULL, the observation's action_mask applies, if it has one.
 *
 * Returns 0 if an observed value is not finite or is outside its discrete space, and otherwise 1.
 */
#ifndef ${NAME}_H
#define ${NAME}_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>

#define ${NAME}_OBSERVATIONS ${observation_size}
#define ${NAME}_ACTIONS ${action_size}
#define ${NAME}_OPTIONS ${mask_size}

typedef ${number_type} ${name}_number;
typedef struct { float slots[${input_count} + ${node_count}];${filter_state} } ${name}_state;

static const float ${name}_input_limit = ${input_limit};
static const struct { ${name}_number mean, scale; } ${name}_statistics[] = {
${statistics}
};
/* A node's edges run from the previous node's edge_stop to its own. */
static const struct { ${index_type} slot, edge_stop; unsigned char activation, aggregation; float bias; } ${name}_nodes[] = {
${nodes}
};
static const ${index_type} ${name}_sources[] = {
${sources}
};
static const float ${name}_weights[] = {
${weights}
};

static inline float ${name}_clip(float x, float limit) { return fminf(fmaxf(x, -limit), limit); }

// begin exponential
/* Clipped as in training, so that saturated outputs tie in the same way. */
static inline float ${name}_exp(float x) { return expf(${name}_clip(x, 87)); }

// end exponential
static inline float ${name}_apply_activation(int activation, float x) {
    switch (activation) {
${formulas}
    }
    return x;
}

/* Normalize `value`, and write it to the slot of `input`. */
static inline void ${name}_set_input(${name}_state *state, long input, ${name}_number value) {
    value = (value - ${name}_statistics[input].mean) * ${name}_statistics[input].scale;
    state->slots[input] = ${name}_clip((float)value, ${name}_input_limit);
}

/* Evaluate the nodes from `start` up to `stop`. */
static inline void ${name}_evaluate_nodes(float *slots, long start, long stop) {
    long edge = start ? ${name}_nodes[start - 1].edge_stop : 0;
    for (long node = start; node < stop; node++) {
        float net_input = ${name}_nodes[node].bias;
${aggregation_code}        for (; edge < (long)${name}_nodes[node].edge_stop; edge++)
            net_input += ${name}_weights[edge] * slots[${name}_sources[edge]];
        slots[${name}_nodes[node].slot] = ${name}_apply_activation(${name}_nodes[node].activation, net_input);
    }
}

/* Evaluate the controller's nodes, and return its outputs. */
static inline const float *${name}_run_network(${name}_state *state) {
    ${name}_evaluate_nodes(state->slots, 0, ${node_count});
    return state->slots + ${input_count};
}
${filter_code}
// begin observed_mask
/* For each option, the observed value that masks it. A true bool leaves a binary value unmasked. */
static const struct { long index; unsigned char is_bool; } ${name}_mask_entries[] = {
${mask_entries}
};
// end observed_mask

/* Return the mask's entry for `option`: 0, 1 or 2. */
static inline int ${name}_get_mask(const ${name}_number *observation, const unsigned char *mask, long option) {
    if (mask) return mask[option];
// begin observed_mask
    ${name}_number value = observation[${name}_mask_entries[option].index];
    if (value == 0) return 0;
    if (value == 1 && !${name}_mask_entries[option].is_bool) return 1;
// end observed_mask
// begin no_observed_mask
    (void)observation;
// end no_observed_mask
    return 2;
}

${actor_code}
static inline int ${name}_act(
    ${name}_state *state, const ${name}_number *observation, const unsigned char *mask, ${name}_number *action
) {
    for (long index = 0; index < ${NAME}_OBSERVATIONS; index++)
        if (!isfinite(observation[index])) return 0;
    return ${name}_select_action(state, ${controller_observation}, mask, action);
}

#endif
