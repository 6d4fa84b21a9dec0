# `abx template build` adds the server and the settings of template.yaml.
ARG BASE=node:22-bookworm
FROM ${BASE}
# Add opencode-ai or @qwen-code/qwen-code to offer those runtimes too.
RUN npm install --global @openai/codex@0.177.3 && npm cache clean --force
RUN install -d -o node -g node /workspace
WORKDIR /workspace
USER node
CMD ["abx-server", "serve"]
