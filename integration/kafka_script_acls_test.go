package integration

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/headwater-log/headwater/internal/check"
)

const aclFields = "ResourceType ResourceName ResourcePatternType Principal Host Operation PermissionType"

// acl is made as one that allows the guest an operation on a name, from any host.
type acl kmsg.CreateACLsRequestCreation

func allowOn(kind kmsg.ACLResourceType, op kmsg.ACLOperation, name string) acl {
	return acl{
		ResourceType: kind, ResourceName: name, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Principal: "User:" + kafkaGuest, Host: "*", Operation: op, PermissionType: kmsg.ACLPermissionTypeAllow,
	}
}

func onTopic(op kmsg.ACLOperation, name string) acl {
	return allowOn(kmsg.ACLResourceTypeTopic, op, name)
}
func onGroup(op kmsg.ACLOperation, name string) acl {
	return allowOn(kmsg.ACLResourceTypeGroup, op, name)
}

func onTransaction(op kmsg.ACLOperation, name string) acl {
	return allowOn(kmsg.ACLResourceTypeTransactionalId, op, name)
}

func onCluster(op kmsg.ACLOperation) acl {
	return allowOn(kmsg.ACLResourceTypeCluster, op, "kafka-cluster")
}

func (a acl) prefixed() acl           { a.ResourcePatternType = kmsg.ACLResourcePatternTypePrefixed; return a }
func (a acl) denied() acl             { a.PermissionType = kmsg.ACLPermissionTypeDeny; return a }
func (a acl) from(host string) acl    { a.Host = host; return a }
func (a acl) of(principal string) acl { a.Principal = principal; return a }

func createACLs(acls ...acl) kmsg.Request {
	req := &kmsg.CreateACLsRequest{Version: 3}
	for _, a := range acls {
		req.Creations = append(req.Creations, kmsg.CreateACLsRequestCreation(a))
	}
	return req
}

type aclFilter = kmsg.DeleteACLsRequestFilter

var anyACL = aclFilter{
	ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
	Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
}

func aclsWhere(change func(*aclFilter)) aclFilter {
	f := anyACL
	change(&f)
	return f
}

func aclsNamed(name string, pattern kmsg.ACLResourcePatternType) aclFilter {
	return aclsWhere(func(f *aclFilter) { f.ResourceName, f.ResourcePatternType = &name, pattern })
}

func describeACLs(f aclFilter) kmsg.Request {
	return &kmsg.DescribeACLsRequest{
		Version: 3, ResourceType: f.ResourceType, ResourceName: f.ResourceName, ResourcePatternType: f.ResourcePatternType,
		Principal: f.Principal, Host: f.Host, Operation: f.Operation, PermissionType: f.PermissionType,
	}
}

func deleteACLs(filters ...aclFilter) kmsg.Request {
	return &kmsg.DeleteACLsRequest{Version: 3, Filters: filters}
}

const (
	opAll, opRead, opWrite, opCreate  = kmsg.ACLOperationAll, kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationCreate
	opDelete, opAlter, opDescribe     = kmsg.ACLOperationDelete, kmsg.ACLOperationAlter, kmsg.ACLOperationDescribe
	opDescribeConfigs, opAlterConfigs = kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs
)

func scriptACLs(p *accessProbe) {
	const match, literal, prefixed = kmsg.ACLResourcePatternTypeMatch, kmsg.ACLResourcePatternTypeLiteral, kmsg.ACLResourcePatternTypePrefixed
	read := onTopic(opRead, "shop")
	acls := []acl{
		read, onTopic(opAll, "shop").of("User:cy"), onTopic(opWrite, "sh").prefixed().denied().from("127.0.0.2"), onTopic(opDescribe, "*").of("User:*"),
		onTopic(opRead, "shop").prefixed(), onTopic(opRead, "other"), onGroup(opRead, "shop"), onTransaction(opWrite, "x").prefixed(), onCluster(opAlter),
	}
	p.ask("there are none", describeACLs(anyACL))
	p.ask("create", createACLs(acls...))
	p.ask("create one again, twice", createACLs(read, read))
	p.awaitACLs(len(acls))
	for _, c := range []struct {
		name string
		aclFilter
	}{
		{"all", anyACL},
		{"a name", aclsNamed("shop", kmsg.ACLResourcePatternTypeAny)},
		{"a literal name", aclsNamed("shop", literal)},
		{"a prefix", aclsNamed("sh", prefixed)},
		{"the wildcard", aclsNamed("*", literal)},
		{"an empty name", aclsNamed("", literal)},
		{"what bears on a name", aclsNamed("shopping", match)},
		{"what bears on any name", aclsWhere(func(f *aclFilter) { f.ResourcePatternType = match })},
		{"groups", aclsWhere(func(f *aclFilter) { f.ResourceType = kmsg.ACLResourceTypeGroup })},
		{"a principal", aclsWhere(func(f *aclFilter) { f.Principal = new("User:cy") })},
		{"the wildcard principal", aclsWhere(func(f *aclFilter) { f.Principal = new("User:*") })},
		{"a host", aclsWhere(func(f *aclFilter) { f.Host = new("127.0.0.2") })},
		{"the wildcard host", aclsWhere(func(f *aclFilter) { f.Host = new("*") })},
		{"an operation", aclsWhere(func(f *aclFilter) { f.Operation = opDescribe })},
		{"the operation all", aclsWhere(func(f *aclFilter) { f.Operation = opAll })},
		{"denials", aclsWhere(func(f *aclFilter) { f.PermissionType = kmsg.ACLPermissionTypeDeny })},
	} {
		p.ask("describe "+c.name, describeACLs(c.aclFilter))
	}
	p.ask("describe at an old version", atVersion(1, describeACLs(anyACL)))

	p.ask("delete nothing", deleteACLs(aclsNamed("none", literal)))
	p.ask("delete what bears on a name", deleteACLs(aclsNamed("shopping", match)))
	p.awaitACLs(len(acls) - 3)
	p.ask("delete by filters that overlap", deleteACLs(aclsNamed("shop", literal), aclsWhere(func(f *aclFilter) { f.Operation = opRead })))
	p.awaitACLs(2)
	p.ask("what is left", describeACLs(anyACL))

	p.ask("an empty name", createACLs(onTopic(opRead, "")))
	p.ask("another cluster", createACLs(allowOn(kmsg.ACLResourceTypeCluster, opAlter, "other")))
	p.ask("a principal with no type", createACLs(read.of("bob")))
	p.ask("a right one beside a wrong one", createACLs(read, onTopic(opRead, "")))
	p.ask("another type of principal", createACLs(read.of("Group:ops")))
	p.ask("a host that is not an address", createACLs(read.from("localhost")))
	p.ask("the wildcard as a prefix", createACLs(onTopic(opRead, "*").prefixed()))
	p.ask("on a delegation token", createACLs(allowOn(kmsg.ACLResourceTypeDelegationToken, opDescribe, "token")))
	// Apache Kafka applies ACLs in order, so it has all the others once it has this one.
	p.ask("a last one", createACLs(onTopic(opRead, "last")))
	p.await("it is there", describeACLs(aclsNamed("last", literal)), "last")
}

func setCredential(user string, mechanism int8, iterations int32) *kmsg.AlterUserSCRAMCredentialsRequest {
	return &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
		{Name: user, Mechanism: mechanism, Iterations: iterations, Salt: []byte("salt"), SaltedPassword: bytes.Repeat([]byte{1}, 32*int(mechanism))},
	}}
}

func deleteCredential(user string, mechanism int8) *kmsg.AlterUserSCRAMCredentialsRequest {
	return &kmsg.AlterUserSCRAMCredentialsRequest{Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: user, Mechanism: mechanism}}}
}

func describeUsers(names ...string) kmsg.Request {
	req := &kmsg.DescribeUserSCRAMCredentialsRequest{}
	for _, name := range names {
		req.Users = append(req.Users, kmsg.DescribeUserSCRAMCredentialsRequestUser{Name: name})
	}
	return req
}

func scriptUsers(p *accessProbe) {
	const sha256, sha512 = 1, 2
	both := func(a, b *kmsg.AlterUserSCRAMCredentialsRequest) kmsg.Request {
		a.Deletions, a.Upsertions = append(a.Deletions, b.Deletions...), append(a.Upsertions, b.Upsertions...)
		return a
	}
	// Apache Kafka was formatted with credentials for the super user, who is not a stored user here.
	check.Must(p.send(deleteCredential(kafkaUser, sha256)))(p.t)
	check.Must(p.send(deleteCredential(kafkaUser, sha512)))(p.t)
	p.settle(describeUsers(), func(text string) bool { return !strings.Contains(text, kafkaUser) })

	p.ask("there are none", describeUsers())
	p.ask("add two", both(setCredential("cy", sha256, 4096), setCredential("di", sha512, 16384)))
	p.ask("add a mechanism", setCredential("cy", sha512, 5000))
	p.ask("replace a credential", setCredential("cy", sha256, 8192))
	p.await("describe all", describeUsers(), "8192")
	p.ask("describe a known and an unknown one", describeUsers("di", "nobody"))
	p.ask("describe one twice", describeUsers("cy", "cy", "di"))
	for _, iterations := range []int32{4095, 16385} {
		p.ask(fmt.Sprint(iterations, " iterations"), setCredential("ed", sha256, iterations))
	}
	p.ask("an unknown mechanism", setCredential("ed", 3, 4096))
	p.ask("an empty name", setCredential("", sha256, 4096))
	p.ask("one credential twice", both(setCredential("ed", sha256, 4096), setCredential("ed", sha256, 4096)))
	p.ask("set and delete one credential", both(setCredential("cy", sha256, 4096), deleteCredential("cy", sha256)))
	p.ask("delete an unknown user", deleteCredential("nobody", sha256))
	p.ask("delete a mechanism that the user lacks", deleteCredential("di", sha256))
	p.ask("delete an unknown mechanism", deleteCredential("di", 3))
	p.ask("delete a mechanism", deleteCredential("cy", sha256))
	p.ask("delete a user", deleteCredential("di", sha512))
	p.await("the user has gone", describeUsers("di"), "NOT_FOUND")
	p.ask("what is left", describeUsers())
	p.ask("two mechanisms at once", both(setCredential("ed", sha256, 4096), setCredential("ed", sha512, 4096)))
	p.ask("a name with a colon", setCredential("a:b", sha256, 4096))
}
