sources:                              # `data-pipeline init --demo` gathers these two from Python itself
  docs:
    path: raw/docs                    # a file, folder or glob
  code:
    path: raw/code
    weight: 0.3                       # share of the blend's tokens; default: by token count
    sampling: {length: {min: 32}, quantiles: [0.05, 0.95]}
