# The methods of resume-*.ckpt, and of models/trained-on-lfw.safetensors. The three checkpoints hold
# a hash of the histograms, of the faces, and of the histograms and cues respectively.
methods:
  - &learned
    name: resume-weights
    alignment: {size: [32, 32], eyes: [[8, 11], [24, 11]]}
    features: &pyramid {scales: [3, 5], grid: [2, 2], patterns: uniform, norm: counts}
    metric: {dimensions: 5}
    learn: &learn {epochs: 2, batch_size: 8, learning_rate: 0.1}
  - <<: *learned
    name: resume-operator
    features: {<<: *pyramid, norm: sqrt, temperature: 0.02}
    learn: {<<: *learn, operator: [scales, threshold, temperature]}
  - {<<: *learned, name: resume-gated, learn: {<<: *learn, gate: true}}
  - {<<: *learned, name: trained-on-lfw, learn: null}
