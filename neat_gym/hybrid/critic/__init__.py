"""An off-policy actor-critic learner whose actor becomes a genome. Start at `learner.py`.

- `learner`, `budget_allocation`, `collection`, `pipeline`: when it runs, and its training loop.
- `network_critic`, `jobs`, `buffers`, `statistics`: the state of SAC, and its update schedule.
- `sac`: the updates. They use `transitions`, `q_network`, `value_distribution`, `actor_network`,
  `action_heads`, `optimizer` and `matmul`.
- `actor_genome`, `pruning`: from the dense actor to a candidate for champion.
- `convolutional_critic`, `encoder_jobs`, `convolution`: SAC on images.
- `tabular_critic`: value iteration, for small discrete spaces.
"""
