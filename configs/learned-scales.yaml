# Separates the gain from learned scale weights from that of the metric head.
# All methods share one crop and one histogram type. Hyperparameters were selected on View 1, where
# GRAB-5 is the most accurate single scale for both the SVM and the metric head.
title: Learned scale weights against the SVM
methods:
  - name: SVM, GRAB-5
    <<: &face
      alignment: {size: [132, 88], eyes: [[22.5, 50], [64.5, 50]]}
      mirror: true
    features: &single
      {scales: [5], grid: [12, 8], blur: 1, threshold: 0.016, patterns: uniform, norm: sqrt}
  - name: SVM, pyramid
    <<: *face
    features: &pyramid {<<: *single, scales: [3, 5, 9, 13]}
  - {name: "Metric, GRAB-5", <<: *face, features: *single, metric: {}}
  - {name: "Metric, uniform weights", <<: *face, features: *pyramid, metric: {}}
  - {name: "Metric, learned weights", <<: *face, features: *pyramid, metric: {}, learn: {epochs: 6}}
  - name: Metric, end to end
    <<: *face
    features: {<<: *pyramid, temperature: 0.008}
    metric: {}
    learn: {epochs: 4, operator: [scales, threshold, temperature]}
differences:
  - ["Metric, uniform weights", "SVM, pyramid"]
  - ["Metric, uniform weights", "Metric, GRAB-5"]
  - ["Metric, learned weights", "Metric, uniform weights"]
  - ["Metric, end to end", "Metric, uniform weights"]
  - ["Metric, end to end", "Metric, learned weights"]
