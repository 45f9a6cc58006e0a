// An auditor that shares no code with fedbus, written from docs/auditor.md.
//
// usage: go run . KEY LOG INCLUSION CONSISTENCY
package main

import (
	"bytes"
	"crypto/ed25519"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

type envelope struct {
	PayloadType string `json:"payloadType"`
	Payload     []byte `json:"payload"`
	Signatures  []struct {
		KeyID []byte `json:"keyid"`
		Sig   []byte `json:"sig"`
	} `json:"signatures"`
}

// A line of the log, or a proof.
type record struct {
	Index                     int64
	Envelope                  envelope
	Hashes                    []string
	Checkpoint, Earlier, Seal string
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func parse(text []byte) (found record) {
	check(json.Unmarshal(text, &found))
	return
}

func (r record) proof() (hashes []tlog.Hash) {
	for _, text := range r.Hashes {
		hashes = append(hashes, tlog.Hash(must(hex.DecodeString(text))))
	}
	return
}

func (e envelope) leaf() []byte { return must(json.Marshal(e)) }

func main() {
	read := func(argument int) []byte { return bytes.TrimSpace(must(os.ReadFile(os.Args[argument]))) }
	signers := note.VerifierList(must(note.NewVerifier(string(read(1)))))
	open := func(signed string) tlog.Tree {
		lines := strings.Split(must(note.Open([]byte(signed), signers)).Text, "\n")
		return tlog.Tree{N: must(strconv.ParseInt(lines[1], 10, 64)), Hash: must(tlog.ParseHash(lines[2]))}
	}

	var size int64
	var stored []tlog.Hash
	var charter struct {
		Data struct{ Keys map[string][]byte }
	}
	reader := tlog.HashReaderFunc(func(places []int64) (found []tlog.Hash, err error) {
		for _, at := range places {
			found = append(found, stored[at])
		}
		return
	})
	for _, line := range bytes.Split(read(2), []byte("\n")) {
		entry := parse(line)
		if e := entry.Envelope; entry.Seal == "" {
			var message struct{ Source string }
			check(json.Unmarshal(e.Payload, &message))
			if size == 0 {
				check(json.Unmarshal(e.Payload, &charter))
			}
			signed := fmt.Appendf(nil, "DSSEv1 %d %s %d %s", len(e.PayloadType), e.PayloadType, len(e.Payload), e.Payload)
			if !ed25519.Verify(charter.Data.Keys[message.Source], signed, e.Signatures[0].Sig) {
				log.Fatalf("entry %d is not signed by %s", size, message.Source)
			}
			stored = append(stored, must(tlog.StoredHashes(size, e.leaf(), reader))...)
			size++
		}
		if signed := entry.Checkpoint + entry.Seal; signed != "" {
			if open(signed) != (tlog.Tree{N: size, Hash: must(tlog.TreeHash(size, reader))}) {
				log.Fatalf("the checkpoint at %d is for another tree", size)
			}
		}
	}

	held, grown := parse(read(3)), parse(read(4))
	tree, old := open(held.Checkpoint), open(grown.Earlier)
	check(tlog.CheckRecord(held.proof(), tree.N, tree.Hash, held.Index, tlog.RecordHash(held.Envelope.leaf())))
	tree = open(grown.Checkpoint)
	check(tlog.CheckTree(grown.proof(), tree.N, tree.Hash, old.N, old.Hash))
	fmt.Println(size)
}
