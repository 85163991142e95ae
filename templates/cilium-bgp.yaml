- apiVersion: cilium.io/v2
  kind: CiliumBGPClusterConfig
  metadata:
    name: labform
  spec:
    nodeSelector:
      matchExpressions: ${nodes}
    bgpInstances:
      - name: labform
        localASN: ${as}
        peers: ${peers}
- apiVersion: cilium.io/v2
  kind: CiliumBGPPeerConfig
  metadata:
    name: labform
  spec:
    families: ${families}
- apiVersion: cilium.io/v2
  kind: CiliumBGPAdvertisement
  metadata:
    name: labform
    labels:
      advertise: labform
  spec:
    advertisements:
      - advertisementType: Service
        service:
          addresses: [LoadBalancerIP]
        # Without a selector, no Service would be announced.
        selector:
          matchExpressions:
            - key: labform.dev/announce
              operator: NotIn
              values: ["false"]
