apiVersion: apps/v1
kind: Deployment
spec:
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: cluster-autoscaler
      app.kubernetes.io/instance: ${name}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: cluster-autoscaler
        app.kubernetes.io/instance: ${name}
      annotations:
        # The autoscaler remembers the shape of a group's last node for years, so a new shape restarts it.
        labform.dev/shapes: ${shapes}
    spec:
      serviceAccountName: ${name}
      priorityClassName: system-cluster-critical
      nodeSelector: ${nodeSelector}
      tolerations: ${tolerations}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: cluster-autoscaler
          image: ${image}
          command: [/cluster-autoscaler]
          args: ${args}
          env: ${providerEnv}
          ports:
            - {name: http, containerPort: 8085, protocol: TCP}
          livenessProbe:
            httpGet: {path: /health-check, port: http}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: workload-kubeconfig, mountPath: /etc/kubernetes, readOnly: true}
            - ...: ${providerMounts}
      volumes:
        # Cluster API writes this Secret with the control plane. The pod waits for it.
        - name: workload-kubeconfig
          secret:
            secretName: ${kubeconfigSecret}
            # The default, 0644. Left out, it would show as a change in a plan that could not be dry-run.
            defaultMode: 420
        - ...: ${providerVolumes}
