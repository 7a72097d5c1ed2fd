
/* The index of the first pixel of each source channel, for each colour that is averaged. */
static const long ${name}_offsets[${source_channel_count}][${colour_count}] = {
${offsets}
};

/* Return a channel's mean over one block. Beyond the image, its last row or column is repeated. */
static inline float ${name}_average_block(const ${name}_number *image, long channel, long block) {
    float sum = 0;
    for (long colour = 0; colour < ${colour_count}; colour++) {
        for (long pixel = 0; pixel < ${block_side} * ${block_side}; pixel++) {
            long row = block / ${column_count} * ${block_side} + pixel / ${block_side};
            long column = block % ${column_count} * ${block_side} + pixel % ${block_side};
            if (row > ${last_row}) row = ${last_row};
            if (column > ${last_column}) column = ${last_column};
            sum += image[${name}_offsets[channel][colour] + row * ${row_stride} + column * ${column_stride}];
        }
    }
    return sum / (${colour_count} * ${block_side} * ${block_side});
}

/* Return the one-hot entry of `code`. A value beyond the first or last code raises that entry. */
static inline float ${name}_encode_one_hot(float value, long code) {
    if (!${interpolates}) return value == code;
    float nearest = fminf(fmaxf(value, 0), ${code_count} - 1);
    return (1 + ${compression_gain}f * asinhf(fabsf(value - nearest))) * fmaxf(0, 1 - fabsf(nearest - code));
}

/* Fill state->channels in row-major order. Frame differences, if used, follow the image's channels. */
static inline void ${name}_preprocess_image(${name}_state *state, const ${name}_number *image) {
    const long pixel_count = ${row_count} * ${column_count};
    const long difference_offset = ${source_channel_count} * pixel_count;
    for (long source = 0; source < ${source_channel_count}; source++) {
        float *channel = state->channels + source * (${code_count} ? ${code_count} : 1) * pixel_count;
        float mean = 0;
        for (long pixel = 0; pixel < pixel_count; pixel++) {
            float value = ${name}_average_block(image, source, pixel) - ${low}f;
            if (${uses_frame_difference}) channel[difference_offset + pixel] = channel[pixel];
            channel[pixel] = (${compresses} ? asinhf(value) : value) * ${gain}f;
            mean += ${centring_fraction}f * channel[pixel] / pixel_count;
            for (long code = 0; code < ${code_count}; code++)
                channel[code * pixel_count + pixel] = ${name}_encode_one_hot(value, code);
        }
        for (long pixel = 0; pixel < pixel_count; pixel++) {
            channel[pixel] -= mean;
            if (${uses_frame_difference})
                channel[difference_offset + pixel] = state->has_frame * (channel[pixel] - channel[difference_offset + pixel]);
        }
    }
    state->has_frame = 1;
}

/* Return `observation` with each filter's soft maximum, expected row and expected column in place of its image. */
static inline const ${name}_number *${name}_replace_image(${name}_state *state, const ${name}_number *observation) {
    float max_responses[${filter_count}];
    float weight_sums[${filter_count}] = {0};
    float row_sums[${filter_count}] = {0};
    float column_sums[${filter_count}] = {0};
    ${name}_preprocess_image(state, observation + ${image_offset});
    for (long pixel = 0; pixel < ${row_count} * ${column_count}; pixel++) {
        long row = pixel / ${column_count};
        long column = pixel % ${column_count};
        for (long input = 0; input < ${patch_size}; input++) {
            long y = row + input / 3 % 3 - 1;
            long x = column + input % 3 - 1;
            int is_inside = y >= 0 && y < ${row_count} && x >= 0 && x < ${column_count};
            state->filter_slots[input] = is_inside ? state->channels[(input / 9 * ${row_count} + y) * ${column_count} + x] : 0;
        }
        ${name}_evaluate_nodes(state->filter_slots, ${node_count}, ${node_count} + ${filter_node_count});
        /* An online softmax: the sums are rescaled whenever the maximum rises. */
        for (int filter = 0; filter < ${filter_count}; filter++) {
            float response = state->filter_slots[${first_response_slot} + filter];
            float previous_max = pixel ? max_responses[filter] : response;
            max_responses[filter] = fmaxf(previous_max, response);
            float rescale = expf(${inverse_temperature}f * (previous_max - max_responses[filter]));
            float weight = expf(${inverse_temperature}f * (response - max_responses[filter]));
            weight_sums[filter] = rescale * weight_sums[filter] + weight;
            row_sums[filter] = rescale * row_sums[filter] + weight * row;
            column_sums[filter] = rescale * column_sums[filter] + weight * column;
        }
    }
    for (long index = 0; index < ${controller_observation_size}; index++) {
        if (index < ${image_offset})
            state->observation[index] = observation[index];
        else if (index >= ${image_offset} + 3 * ${filter_count})
            state->observation[index] = observation[index + ${NAME}_OBSERVATIONS - ${controller_observation_size}];
    }
    ${name}_number *features = state->observation + ${image_offset};
    for (int filter = 0; filter < ${filter_count}; filter++) {
        float weight_sum = weight_sums[filter];
        features[filter] = max_responses[filter] + logf(weight_sum / (${row_count} * ${column_count})) / ${inverse_temperature}f;
        features[${filter_count} + filter] = ${coordinate_limit}f * ((2 * row_sums[filter] / weight_sum + 1) / ${row_count} - 1);
        features[2 * ${filter_count} + filter] = ${coordinate_limit}f * ((2 * column_sums[filter] / weight_sum + 1) / ${column_count} - 1);
    }
    return state->observation;
}
