package provider

// Op names a provider method, for metrics and for fault injection.
type Op uint8

// The methods.
const (
	MetaGet Op = iota + 1
	MetaScan
	MetaCommit
	MetaSweep
	ObjectPut
	ObjectRead
	ObjectStat
	ObjectDelete
	ObjectList
	LedgerAppend // Append and AppendCommit
	LedgerCreate
	LedgerSeal
	LedgerRead
	LedgerStat
	LedgerDelete
	LedgerList
	LedgerMarker
	LedgerSetMarker
)

var opNames = [...]string{
	"unset", "meta.get", "meta.scan", "meta.commit", "meta.sweep",
	"object.put", "object.read", "object.stat", "object.delete", "object.list",
	"ledger.append", "ledger.create", "ledger.seal", "ledger.read", "ledger.stat", "ledger.delete", "ledger.list",
	"ledger.marker", "ledger.set_marker",
}

func (op Op) String() string {
	if int(op) >= len(opNames) {
		return opNames[0]
	}
	return opNames[op]
}
