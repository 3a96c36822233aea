# The study that the thesis proposes: exact landmarks and controlled pose.
title: Accuracy against yaw difference, on rendered faces
data: {rendered: {people: 720, yaw: 50, pitch: 10}, folds: 10}
methods:
  - {name: "SVM, GRAB-9", svm: {}}
  - {name: "SVM, density-weighted", svm: {}, density: &weighted {use: multiply}}
  # The methods of thesis-piecewise.yaml.
  - {name: "SVM, GRAB-7-9", features: &base {scales: [[7, 9]]}}
  - {name: "SVM, tertiles", features: *base, piecewise: {rule: tertiles}}
  - {name: "SVM, quartiles", features: *base, piecewise: {rule: quartiles}}
  - {name: "SVM, continuous", features: *base, piecewise: {rule: continuous}}
  - {name: "SVM, overlapping", features: *base, piecewise: {rule: continuous, overlap: true}}
  - {name: "SVM, smoothed", features: *base, piecewise: &smooth {rule: continuous, overlap: true, smooth: 4}}
  - {name: "SVM, learned regression", features: *base, piecewise: {<<: *smooth, steps: 12}}
  - name: Fixed scales
    <<: &pyramid
      features: {scales: [3, 5, 9, 13], threshold: 0.016, patterns: uniform, norm: sqrt}
      mirror: true
      metric: {dimensions: 300}
  - {name: Density-weighted, <<: *pyramid, density: *weighted}
  - {name: Learned scales, <<: *pyramid, learn: {epochs: 6}}
  - {name: "Learned, gated by pose", <<: *pyramid, learn: {epochs: 6, gate: true}}
differences:
  - ["SVM, density-weighted", "SVM, GRAB-9"]
  - ["SVM, tertiles", "SVM, GRAB-7-9"]
  - ["SVM, quartiles", "SVM, GRAB-7-9"]
  - ["SVM, continuous", "SVM, GRAB-7-9"]
  - ["SVM, overlapping", "SVM, GRAB-7-9"]
  - ["SVM, smoothed", "SVM, GRAB-7-9"]
  - ["SVM, learned regression", "SVM, GRAB-7-9"]
  - [Density-weighted, Fixed scales]
  - [Learned scales, Fixed scales]
  - ["Learned, gated by pose", Learned scales]
