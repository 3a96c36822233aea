# With identification-keys.yaml: every documented key and choice.
title: Every key
data:
  path: people
  annotations: false
  detect: surest
  detector: detector.onnx
  landmarks: landmarks.csv
  landmarker: landmarker.safetensors
  folds: 3
  seed: 1
shrink: [1, 2.5]
differences: [[svm, metric]]
methods:
  - name: svm
    alignment: {size: [40, 32], eyes: [[8.5, 11], [24, 11]], by: eyes}
    features:
      {scales: [3, [5, 7]], grid: [2, 3], blur: scale, threshold: [0, -0.01], bit_order: grab,
       patterns: all, norm: counts, lighting: null}
    svm: {C: [1, 0.5], gamma: [2]}
    density: {use: multiply}
    mesh: {pose: least_squares, remove_hidden: true, file: null, points: null}
    published: {mean: 0.7, sem: 0.01}
  - name: metric
    features:
      {scales: [3.5], blur: 5, threshold: 0.01, bit_order: lbp, patterns: uniform, norm: l1,
       lighting: self_quotient, temperature: 0.02, straight_through: true}
    mirror: true
    metric: {dimensions: 3, ridge: 1}
    learn:
      {epochs: 1, learning_rate: 0.1, batch_size: 4, seed: 0, gate: true,
       operator: [scales, threshold, temperature]}
    density: {use: boost, c: -0.5}
    mesh: {pose: thesis}
  - {name: append, density: {use: append}}
  - {name: tertiles, piecewise: {rule: tertiles, smooth: 0, steps: 0, least_confidence: 0}}
  - {name: quartiles, piecewise: {rule: quartiles}}
  - {name: continuous, piecewise: {rule: continuous, overlap: true, smooth: 1.5, steps: 2}}
  - {name: patches, patches: {parts: [pupil], cells: 2, side: 4}, subspace: {labels: people}}
  - name: views
    subspace: {dimensions: 3, ridge: 1, score: bayes, labels: pairs}
    views:
      - {alignment: {by: landmarks}, features: {lighting: dxx}, patches: {parts: [nose_tip]}}
      - {alignment: {by: pose}, features: {lighting: dyy, blur: block, norm: sqrt}}
      - {features: {lighting: laplacian}}
  - {name: unsupervised, subspace: {score: cosine, labels: none}}
  - {name: saved, model: models/svm.safetensors}
