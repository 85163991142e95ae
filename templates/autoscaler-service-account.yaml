apiVersion: v1
kind: ServiceAccount
