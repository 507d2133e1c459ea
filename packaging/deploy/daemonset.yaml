# Runs one profiler on each node, which profiles every Python process in that node's pods. Build the image from the
# Containerfile, and put its name in `image` below. See docs/reference/monitoring.md.
apiVersion: v1
kind: Namespace
metadata:
  name: pyheapbpf
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
# Some clusters admit a critical pod only to a namespace that has a quota for such pods.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: pyheapbpf
  namespace: pyheapbpf
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: pyheapbpf
  namespace: pyheapbpf
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: pyheapbpf
  template:
    metadata:
      labels: *labels
    spec:
      # Without this priority, the kubelet evicts the profiler when the node is short of memory, just when it is needed.
      priorityClassName: system-node-critical
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
      containers:
        - name: pyheapbpf
          image: pyheapbpf
          # If the kubelet's cgroup driver is cgroupfs, use --cgroup=kubepods. Add --inject to track without pauses.
          args: [--cgroup=kubepods.slice, --interval=5m, --output=/heap, --format=pprof, --keep=1GiB, "--listen=0.0.0.0:9464"]
          env:
            - name: PYHEAPBPF_HOST
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          ports:
            - {name: http, containerPort: 9464}
          securityContext:
            privileged: true
          # There is no CPU limit, because a throttled profiler loses events.
          resources:
            requests: {cpu: 100m, memory: 512Mi}
          volumeMounts:
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: heap, mountPath: /heap}
      volumes:
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: heap
          hostPath: {path: /var/lib/pyheapbpf, type: DirectoryOrCreate}
---
# The HTTP server shows function names and source lines from every pod, so only the monitoring namespace may connect.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: pyheapbpf
  namespace: pyheapbpf
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
