apiVersion: v2
name: abx
description: abx serve, which offers Pods as sandboxes to E2B's SDKs and to abx's client
type: application
version: 1.0.0 # of the chart. The image that you name decides the release of abx.
kubeVersion: ">=1.31.0-0"
