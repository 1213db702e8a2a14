defaults: [mobile, _self_]

name: ring
spacing: 5.0  # m between neighbours on the circle
