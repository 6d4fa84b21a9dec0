# Two copies of `abx serve` in front of the namespace's sandboxes. deploy/chart does more.
#
# Apply the provider's manifests, make the Secret abx-serve with ABX_SERVE_API_KEYS and
# ABX_KUBERNETES_INIT_IMAGE, and replace the image below with that of deploy/build-image.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: abx-serve
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: abx-serve}
  template:
    metadata:
      labels: {app.kubernetes.io/name: abx-serve}
    spec:
      serviceAccountName: abx
      enableServiceLinks: false # the Service's variables would begin with ABX_, as settings do
      volumes:
        - name: templates
          configMap: {name: abx-templates, optional: true}
      containers:
        - name: serve
          image: abx:replace-me # an image that holds the abx program as /abx
          command: [/abx, serve, --provider, kubernetes, --listen, ":3000"]
          envFrom:
            - secretRef: {name: abx-serve} # ABX_SERVE_API_KEYS, and any ABX_KUBERNETES_ settings
          env:
            - {name: ABX_HOME, value: /home/abx}
          volumeMounts:
            - {name: templates, mountPath: /home/abx/templates/_built, readOnly: true}
          ports:
            - {name: http, containerPort: 3000}
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
          lifecycle:
            preStop: {sleep: {seconds: 3}} # until the Service has stopped sending requests here
          resources:
            requests: {cpu: 50m, memory: 64Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: v1
kind: Service
metadata:
  name: abx-serve
spec:
  selector: {app.kubernetes.io/name: abx-serve}
  ports:
    - {name: http, port: 3000, targetPort: http}
