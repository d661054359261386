# Scorers take the hub's scoring work through Redis. They have no port and no state, and any number may run.
# Give them the variables that the config's judges name in `api_key_env`. With no replica, the hub scores by itself.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: scorer
spec:
  replicas: 1
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: splitvane
      app.kubernetes.io/component: scorer
  template:
    metadata:
      labels: *labels
    spec:
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scorer
          image: splitvane
          args: [serve, --role, scorer]
          env:
            - name: REDIS_PASSWORD
              valueFrom: {secretKeyRef: {name: splitvane, key: REDIS_PASSWORD}}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/splitvane, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: splitvane}}
        - {name: scratch, emptyDir: {}}
