// Package table keeps a few words for each of millions of keys, in flat arrays that
// hold no pointers. Finding a key costs one cache miss and takes no lock; adding one
// locks its shard. What the words mean is up to the table's owner: see Contents.
//
// A hash picks a key's shard. Within a shard there is one array for each class
// of key length, so that a slot is no wider than its key and needs no length.
// Arrays are probed linearly from a place chosen by a secret hash, so that keys
// cannot be built to collide. That hash picks a short key's shard too, and XXH64
// a long key's.
//
// A head, whether a slot's or another Word's, moves through these values, and never
// back to Empty:
//
//	Empty --start--> live --move--> Moved
//	                 |  ^
//	   idle or reset v  | start
//	                Dropped
//
// The invariants that the lock-free paths rest on:
//
//   - A slot's key is written before its head leaves Empty, and never again. So
//     a CAS on a head can never charge another key.
//   - A key has at most one slot in an array, and is added to the next array only once
//     it can never be live in this one again.
//   - Moved and Dropped are set by a CAS on the word that grants race on. So
//     either the grant fails and starts again, or the move does.
//   - A word's new copy is complete before its head says Moved, and nobody uses the
//     copy until then.
//   - Only the holder of the shard's lock starts, drops or moves.
//
// Growing, shrinking and changing the contents are all the same rebuild. The
// garbage collector frees the old array once the last caller has left it.
package table
