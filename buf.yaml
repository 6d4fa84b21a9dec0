version: v2
modules:
  - path: proto
lint:
  use: [STANDARD]
  ignore_only:
    # These names are fixed by E2B's protocol.
    SERVICE_SUFFIX: [proto/abx/envd]
    # These endpoints have no messages.
    RPC_REQUEST_RESPONSE_UNIQUE: [proto/abx/v1/agents.proto]
    RPC_REQUEST_STANDARD_NAME: [proto/abx/v1/agents.proto]
    RPC_RESPONSE_STANDARD_NAME: [proto/abx/v1/agents.proto]
breaking:
  use: [FILE]
