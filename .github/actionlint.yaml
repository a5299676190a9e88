self-hosted-runner:
  labels: [cuda, tensorrt, ipu]
