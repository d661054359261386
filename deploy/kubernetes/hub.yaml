# There is one hub. Traffic does not pass through it, and goes on while it restarts.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: hub
spec:
  serviceName: hub
  replicas: 1
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: splitvane
      app.kubernetes.io/component: hub
  template:
    metadata:
      labels: *labels
      # Prometheus must send SPLITVANE_METRICS_TOKEN, as the hub's job in ../prometheus/prometheus.yml does.
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8081"
    spec:
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: hub
          image: splitvane
          args: [serve, --role, hub]
          env:
            - name: SPLITVANE_ADMIN_TOKEN
              valueFrom: {secretKeyRef: {name: splitvane, key: SPLITVANE_ADMIN_TOKEN}}
            - name: SPLITVANE_METRICS_TOKEN
              valueFrom: {secretKeyRef: {name: splitvane, key: SPLITVANE_METRICS_TOKEN}}
            - name: REDIS_PASSWORD
              valueFrom: {secretKeyRef: {name: splitvane, key: REDIS_PASSWORD}}
          ports:
            - {name: admin, containerPort: 8081}
          # Upgrading a large store takes a while.
          startupProbe:
            httpGet: {path: /-/healthy, port: admin}
            periodSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /-/healthy, port: admin}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /-/ready, port: admin}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/splitvane, readOnly: true}
            - {name: store, mountPath: /data}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: splitvane}}
        - {name: scratch, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: store
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: hub
spec:
  selector:
    app.kubernetes.io/name: splitvane
    app.kubernetes.io/component: hub
  # The dashboard is wanted most when Redis is down, which makes the hub not ready.
  publishNotReadyAddresses: true
  ports:
    - {name: admin, port: 8081, targetPort: admin}
