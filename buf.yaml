version: v2
modules:
  - path: proto
lint:
  use: [STANDARD]
  ignore_only:
    # These names are fixed by E2B's protocol.
    SERVICE_SUFFIX: [proto/abx/envd]
breaking:
  use: [FILE]
