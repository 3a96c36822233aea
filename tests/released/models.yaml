# The methods of the files in models/. generate.py trains each one.
data: {rendered: {people: 24, photos_each: 3, yaw: 20, light: 30}, folds: 2}
methods:
  - name: svm
    alignment: &crop {size: [32, 32], eyes: [[8, 11], [24, 11]]}
    features: &single {scales: [[3, 5]], grid: [1, 2], patterns: uniform, norm: sqrt}
    svm: &svm {C: [1, 8], gamma: [0.5, 2]}
  - name: metric
    alignment: *crop
    features: &pyramid {<<: *single, grid: [2, 2], scales: [3, 5], threshold: [0.01, -0.01]}
    metric: &metric {dimensions: 5, ridge: 0.2}
    mirror: true
  - &learned
    name: learned-weights
    alignment: *crop
    features: *pyramid
    metric: *metric
    learn: &learn {epochs: 2, batch_size: 16, learning_rate: 0.1}
  - <<: *learned
    name: learned-operator
    features: {<<: *pyramid, temperature: 0.02}
    learn: {<<: *learn, operator: [scales, threshold, temperature]}
  - {<<: *learned, name: gated, learn: {<<: *learn, gate: true}}
  - name: density
    alignment: *crop
    features: *single
    svm: *svm
    density: {use: append}
    mesh: {pose: thesis, remove_hidden: false}
  - {name: piecewise-tertiles, alignment: *crop, features: *single, svm: *svm, piecewise: {}}
  - name: piecewise-learned
    alignment: *crop
    features: {<<: *single, scales: [[5, 7]]}
    metric: *metric
    piecewise: {rule: continuous, overlap: true, smooth: 1, steps: 2}
  - name: subspace-bayes
    alignment: {<<: *crop, by: landmarks}
    features: *single
    patches: &patches {parts: [pupil, nose_tip], cells: 2, side: 3}
    subspace: {dimensions: 5, labels: people}
  - name: subspace-cosine
    alignment: {<<: *crop, by: pose}
    features: {<<: *single, lighting: self_quotient, bit_order: lbp}
    subspace: {dimensions: 5, labels: none, score: cosine}
  - name: subspace-views
    mirror: true
    subspace: {dimensions: 5}
    views:
      - {alignment: *crop, features: {<<: *single, blur: block, scales: [7]}}
      - {alignment: {<<: *crop, by: landmarks}, features: *single, patches: *patches}
      - {alignment: {<<: *crop, by: pose}, features: {<<: *single, lighting: dxx, blur: 1}}
  # --compact quantizes only a matrix of more than 100,000 entries.
  - name: compact
    alignment: *crop
    features: {scales: [3], grid: [3, 3]}
    subspace: {dimensions: 44, score: cosine}
  - {<<: *learned, name: no-head, mirror: true}
