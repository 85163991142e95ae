# The leader answers ARP on the interface of the default route.
- {name: vip_arp, value: "true"}
- {name: vip_leaderelection, value: "true"}
- {name: vip_leaseduration, value: "15"}
- {name: vip_renewdeadline, value: "10"}
- {name: vip_retryperiod, value: "2"}
