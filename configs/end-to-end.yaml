# Separates the gain of the gradient through GRAB from that of learned weights.
# Both methods have the same crop, feature length, labels, head and steps, selected on View 1.
title: A learned operator against a fixed one
data: {annotations: false}
methods:
  - name: Fixed operator
    <<: &shared
      alignment: {size: [132, 88], eyes: [[22.5, 50], [64.5, 50]]}
      features: {scales: [3, 5, 9, 13], grid: [12, 8], blur: 1, threshold: 0.016,
                 temperature: 0.008, patterns: uniform, norm: sqrt}
      mirror: true
      metric: {}
    learn: &steps {labels: people, epochs: 4, steps: 36, batch_size: 64}
  - name: End to end
    <<: *shared
    learn: {<<: *steps, operator: [scales, threshold, temperature, filters, displacements]}
differences: [[End to end, Fixed operator]]
