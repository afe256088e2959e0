package access

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/sha512"
	"hash"
	"slices"

	"github.com/headwater-log/headwater/outcome"
)

// Mechanism is a variant of SCRAM.
type Mechanism string

const (
	SCRAM256 Mechanism = "SCRAM-SHA-256"
	SCRAM512 Mechanism = "SCRAM-SHA-512"
)

var mechanisms = []Mechanism{SCRAM256, SCRAM512}

// These bound a verifier's iterations, as Kafka does.
const MinIterations, MaxIterations = 4096, 16384

// Verifier is what RFC 5802 has a server keep of a password. It can check a login, and cannot make one.
type Verifier struct {
	Salt       []byte `json:"salt"`
	Iterations int    `json:"iterations"`
	StoredKey  []byte `json:"stored_key"`
	ServerKey  []byte `json:"server_key"`
}

func (m Mechanism) hash() hash.Hash {
	if m == SCRAM512 {
		return sha512.New()
	}
	return sha256.New()
}

func (m Mechanism) mac(key []byte, text string) []byte {
	mac := hmac.New(m.hash, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

// Verifier returns the one for a password that a client has salted itself.
func (m Mechanism) Verifier(saltedPassword, salt []byte, iterations int) Verifier {
	stored := m.hash()
	stored.Write(m.mac(saltedPassword, "Client Key"))
	return Verifier{Salt: salt, Iterations: iterations, StoredKey: stored.Sum(nil), ServerKey: m.mac(saltedPassword, "Server Key")}
}

// verifier takes the password as it is, without SASLprep, as Kafka's clients do.
func (m Mechanism) verifier(password string, salt []byte, iterations int) Verifier {
	salted, err := pbkdf2.Key(m.hash, password, salt, iterations, m.hash().Size())
	if err != nil { // as for a short salt in FIPS mode; nothing matches this
		return Verifier{Salt: salt, Iterations: iterations}
	}
	return m.Verifier(salted, salt, iterations)
}

func (v *Verifier) matches(m Mechanism, password string) bool {
	return len(v.StoredKey) > 0 && hmac.Equal(m.verifier(password, v.Salt, v.Iterations).StoredKey, v.StoredKey)
}

// isOfNoSecret reports whether the password is empty, or the salted password is, which is all that a SCRAM proof needs.
func (v *Verifier) isOfNoSecret(m Mechanism) bool {
	return v.matches(m, "") || hmac.Equal(m.Verifier(nil, v.Salt, v.Iterations).StoredKey, v.StoredKey)
}

// Check returns class Invalid unless the verifier can be stored for a mechanism.
func (v *Verifier) Check(m Mechanism) error {
	const maxSaltBytes = 1 << 10
	switch size := m.hash().Size(); {
	case !slices.Contains(mechanisms, m):
		return outcome.New(outcome.Invalid, "%.100q is not among %v", m, mechanisms)
	case v.Iterations < MinIterations || v.Iterations > MaxIterations:
		return outcome.New(outcome.Invalid, "a verifier has from %d to %d iterations", MinIterations, MaxIterations)
	case len(v.Salt) == 0 || len(v.Salt) > maxSaltBytes || len(v.StoredKey) != size || len(v.ServerKey) != size:
		return outcome.New(outcome.Invalid, "a verifier has a salt of 1 to %d bytes, and keys of %d", maxSaltBytes, size)
	}
	return nil
}
