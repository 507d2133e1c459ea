# One profiler on each node, for every Python in its pods. Build the image from the Containerfile, and name it below.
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
      # Without it the kubelet evicts the profiler when the node is short of memory, which is when it is needed.
      priorityClassName: system-node-critical
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/arch: amd64
        kubernetes.io/os: linux
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
      containers:
        - name: pyheapbpf
          image: pyheapbpf
          # The cgroup is kubepods where the kubelet's driver is cgroupfs. Add --inject for a far lower cost.
          args: [--cgroup=kubepods.slice, --interval=5m, --output=/heap, --format=pprof, --keep=1GiB, "--listen=0.0.0.0:9464"]
          env:
            - name: PYHEAPBPF_HOST
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          ports:
            - {name: http, containerPort: 9464}
          securityContext:
            privileged: true
          # With no limit on CPU, since a profiler that is throttled loses events.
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
# It shows names and lines of every pod's Python, so only the namespace of the scrapers may connect.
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
