# A sandbox whose server runs codex. docs/agents.md shows how to use it.
name: agent
version: "0.1.0"
description: Codex behind the Agents and Responses APIs
user: node
workdir: /workspace
ports: [9000]
resources: {cpu: 2, memory: 2048}

# These are stored in the image, so give OPENAI_API_KEY when you create the sandbox.
env:
  ABX_AGENTS_DEFAULT: codex
  ABX_AGENTS_TRACES: "1"

server:
  groups: [agents]
