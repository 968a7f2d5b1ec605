kuik: v1alpha1
type: Fleet
name: corp
exclude: [rendered]
