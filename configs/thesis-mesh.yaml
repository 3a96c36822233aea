title: "Rudd (2014), Table 4.4: mesh density, and scale weights gated by pose"
methods:
  # Table 4.4: GRAB-9 and the SVM, with the thesis's pose estimate and with occluded points included.
  - name: f(x) = 1 + cx; c = 0.5
    density: {use: boost, c: 0.5}
    mesh: &thesis {pose: thesis, remove_hidden: false}
    published: {mean: 0.737, sem: 0.007}
  - name: f(x) = 1 + cx; c = 1.0
    density: {use: boost, c: 1.0}
    mesh: *thesis
    published: {mean: 0.737, sem: 0.007}
  - name: f(x) = 1 + cx; c = 1.5
    density: {use: boost, c: 1.5}
    mesh: *thesis
    published: {mean: 0.737, sem: 0.007}
  - name: f(x) = 1 + cx; c = 2.0
    density: {use: boost, c: 2.0}
    mesh: *thesis
    published: {mean: 0.737, sem: 0.007}
  - name: f(x) = 1 + cx; c = 2.5
    density: {use: boost, c: 2.5}
    mesh: *thesis
    published: {mean: 0.737, sem: 0.006}
  - {name: Concatenated, density: {use: append}, mesh: *thesis, published: {mean: 0.737, sem: 0.007}}
  - name: No Offset (f(x) = x)
    density: {use: multiply}
    mesh: *thesis
    published: {mean: 0.681, sem: 0.008}
  - {name: GRAB-9, published: {mean: 0.755, sem: 0.005}}
  # A learned mapping from pose and density to weights, on the features of learned-scales.yaml.
  - name: Learned weights
    <<: &pyramid
      alignment: {size: [132, 88], eyes: [[22.5, 50], [64.5, 50]]}
      features:
        {scales: [3, 5, 9, 13], grid: [12, 8], blur: 1, threshold: 0.016, patterns: uniform, norm: sqrt}
      mirror: true
      metric: {}
    learn: {epochs: 6}
  - {name: "Learned weights, gated", <<: *pyramid, learn: {epochs: 6, gate: true}}
differences:
  - [f(x) = 1 + cx; c = 2.5, GRAB-9]
  - [Concatenated, GRAB-9]
  - [No Offset (f(x) = x), GRAB-9]
  - ["Learned weights, gated", Learned weights]
