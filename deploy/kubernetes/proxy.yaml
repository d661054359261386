# A StatefulSet, so that each replica finds its journal and its last plan again after a restart.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: proxy
spec:
  serviceName: proxy
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: splitvane
      app.kubernetes.io/component: proxy
  template:
    metadata:
      labels: *labels
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8081"
    spec:
      # The pause before stopping, http.shutdown_seconds for open streams, and then time for the journal to drain.
      terminationGracePeriodSeconds: 660
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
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
        - name: proxy
          image: splitvane
          args: [serve, --role, proxy]
          env:
            - name: SPLITVANE_API_KEY
              valueFrom: {secretKeyRef: {name: splitvane, key: SPLITVANE_API_KEY}}
            - name: REDIS_PASSWORD
              valueFrom: {secretKeyRef: {name: splitvane, key: REDIS_PASSWORD}}
          ports:
            - {name: listen, containerPort: 8080}
            - {name: admin, containerPort: 8081}
          startupProbe:
            httpGet: {path: /splitvane/healthy, port: listen}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /splitvane/healthy, port: listen}
            timeoutSeconds: 5
            failureThreshold: 6
          # Ready means that it has a plan, fresh or cached. An outage of Redis or the hub leaves it ready.
          readinessProbe:
            httpGet: {path: /splitvane/ready, port: listen}
            periodSeconds: 5
            timeoutSeconds: 3
          lifecycle:
            # Time for the Service to stop sending it new requests.
            preStop: {exec: {command: [sleep, "10"]}}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/splitvane, readOnly: true}
            - {name: journal, mountPath: /data}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: splitvane}}
        - {name: scratch, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: journal
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: proxy
spec:
  selector:
    app.kubernetes.io/name: splitvane
    app.kubernetes.io/component: proxy
  ports:
    - {name: listen, port: 8080, targetPort: listen}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: proxy
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: splitvane
      app.kubernetes.io/component: proxy
