# Every control-plane machine announces the endpoint.
- {name: vip_arp, value: "false"}
- {name: vip_interface, value: lo}
- {name: bgp_enable, value: "true"}
# The machines share this file, so each takes its router ID from an interface.
- name: bgp_routerinterface
  value: ${interface}
- name: bgp_as
  value: ${as}
- name: bgp_peers
  value: ${peers}
