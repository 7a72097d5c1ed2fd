        const int aggregation = ${name}_nodes[node].aggregation; /* Sum, product, max, min or mean. */
        if (aggregation) {
            const long first = edge, count = (long)${name}_nodes[node].edge_stop - first;
            float aggregate = aggregation == 1 ? 1.0f : 0.0f;
            for (; edge < first + count; edge++) {
                const float term = ${name}_weights[edge] * slots[${name}_sources[edge]];
                if (aggregation == 4) aggregate += term / (float)count;
                else if (edge == first) aggregate = term;
                else if (aggregation == 1) aggregate *= term;
                else aggregate = aggregation == 2 ? fmaxf(aggregate, term) : fminf(aggregate, term);
            }
            net_input += aggregate;
        }
