apiVersion: v1
kind: Service
spec:
  selector: ${selector}
  # A watcher without a valid commit is not ready, and that is when its page and its webhook are needed most.
  publishNotReadyAddresses: true
  ports:
    - {name: http, port: 80, targetPort: http, protocol: TCP}
