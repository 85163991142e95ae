# One pool for all ranges: the pool of a dropped range would stay, and go on handing out its addresses.
# Cilium keeps the addresses of each block that does not change.
apiVersion: cilium.io/v2
kind: CiliumLoadBalancerIPPool
metadata:
  name: labform
spec:
  blocks: ${blocks}
