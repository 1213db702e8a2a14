# A Nav2 map of an office of 15 × 10 m, with doors of 0.9 m and a passage of 0.6 m.
image: office.png
mode: trinary
resolution: 0.05
origin: [0.0, 0.0, 0.0]
negate: 0
occupied_thresh: 0.65
free_thresh: 0.196
