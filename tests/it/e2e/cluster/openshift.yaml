# The API group by which a cluster is known to be OpenShift.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: securitycontextconstraints.security.openshift.io }
spec:
  group: security.openshift.io
  scope: Cluster
  names: { plural: securitycontextconstraints, kind: SecurityContextConstraints }
  versions: [{ name: v1, served: true, storage: true, schema: { openAPIV3Schema: { type: object } } }]
