# The experiment of results.json and scores.csv.
title: Stored results
methods:
  - name: svm
    alignment: &crop {size: [32, 32], eyes: [[8, 11], [24, 11]]}
    features: &features {scales: [3], grid: [2, 2], patterns: uniform, norm: sqrt}
    svm: {C: [1, 8], gamma: [0.5, 2]}
    published: {mean: 0.75, sem: 0.01}
  - {name: subspace, alignment: *crop, features: *features, subspace: {dimensions: 4}}
differences: [[subspace, svm]]
