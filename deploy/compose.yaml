# `abx serve` on one Docker host, with sandboxes as containers beside it. docs/serve.md has the steps.
name: abx
services:
  serve:
    image: ${ABX_IMAGE:?set it to the name that you gave to deploy/build-image}
    entrypoint: [/abx]
    command: [serve, --listen, ":3000", --cpu, "2", --memory, 2G, --processes, "2048"]
    environment:
      ABX_PROVIDER: docker
      ABX_DOCKER_RELAY: "true" # this container's loopback is not the engine's
      ABX_DOCKER_GATEWAY: "true" # keeps sandboxes from the host and from each other
      ABX_SERVE_API_KEYS: # these two are passed on if they are set
      ABX_SERVE_DATABASE:
    ports:
      - ${ABX_LISTEN:-127.0.0.1:3000}:3000
    volumes:
      - state:/home/abx
      # Whoever has this socket is root on the host. Sandboxes do not get it.
      - ${ABX_ENGINE_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
    user: "0:0" # the socket's owner
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    read_only: true
    tmpfs: [/tmp]
    restart: unless-stopped
    stop_grace_period: 20s
volumes:
  state:
