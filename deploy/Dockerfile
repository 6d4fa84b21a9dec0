# build-image makes this from the two programs. It runs `abx serve`, and is also the
# kubernetes provider's init image, which is why its entrypoint is the server.
FROM scratch
COPY ca-certificates.crt /etc/ssl/certs/
COPY abx abx-server /
ENV PATH=/ ABX_HOME=/home/abx
USER 65534:65534
ENTRYPOINT ["/abx-server"]
