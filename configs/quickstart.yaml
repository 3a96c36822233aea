# The default config of `grabtorch compare`. It needs no data and no network.
# All methods have the same features. The SVM searches its whole grid of C and γ.
title: "Quick start: learned scale weights against the SVM, on rendered faces"
data: {rendered: {people: 490}, folds: 5}
methods:
  - name: SVM
    <<: &pyramid
      features: {scales: [3, 5, 9, 13], threshold: 0.016, patterns: uniform, norm: sqrt}
      mirror: true
  - {name: "Metric, uniform weights", <<: *pyramid, metric: &head {dimensions: 200}}
  - {name: "Metric, learned weights", <<: *pyramid, metric: *head, learn: {epochs: 6, batch_size: 64}}
differences:
  - ["Metric, uniform weights", SVM]
  - ["Metric, learned weights", SVM]
  - ["Metric, learned weights", "Metric, uniform weights"]
