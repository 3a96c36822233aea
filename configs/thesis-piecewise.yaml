title: "Rudd (2014), Table 4.5 and §4.3.2: piecewise GRAB"
methods:
  # Table 4.5
  - {name: GRAB-7-9, features: &base {scales: [[7, 9]]}, published: {mean: 0.757, sem: 0.004}}
  - {name: GRAB-9-9, features: {scales: [[9, 9]]}, published: {mean: 0.755, sem: 0.005}}
  - name: Piecewise Tertile Selection
    features: *base
    piecewise: {rule: tertiles}
    published: {mean: 0.746, sem: 0.005}
  - name: Piecewise Quartile Selection
    features: *base
    piecewise: {rule: quartiles}
    published: {mean: 0.747, sem: 0.005}
  # §4.3.2, cumulatively
  - {name: Continuous, features: *base, piecewise: {rule: continuous}}
  - {name: Overlapping, features: *base, piecewise: {rule: continuous, overlap: true}}
  - {name: Smoothed, features: *base, piecewise: &smooth {rule: continuous, overlap: true, smooth: 4}}
  - {name: Learned regression, features: *base, piecewise: {<<: *smooth, steps: 12}}
differences:
  - [Piecewise Tertile Selection, GRAB-7-9]
  - [Piecewise Quartile Selection, GRAB-7-9]
  - [Continuous, GRAB-7-9]
  - [Overlapping, GRAB-7-9]
  - [Smoothed, GRAB-7-9]
  - [Learned regression, GRAB-7-9]
