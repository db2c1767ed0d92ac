package replay

import (
	"encoding/gob"
	"fmt"
	"io"
	"os"

	"github.com/weir/weir/cmd/weir/internal/input"
	"github.com/weir/weir/cmd/weir/internal/safe"
)

// spool keeps blocks of one file's rows in a temporary file.
type spool struct {
	file   *os.File
	name   string // of the rows' file
	blocks []*io.SectionReader
	size   int64
}

// add writes rows, which must not be empty, and spoils them.
func (s *spool) add(rows []input.Row) (err error) {
	s.name = rows[0].File
	if s.file == nil {
		s.file, err = os.CreateTemp("", "weir-replay-")
		if err != nil {
			return s.failed(err)
		}
		// Where an open file can be removed, not even a kill leaves users' keys behind.
		_ = os.Remove(s.file.Name())
	}
	for i := range rows {
		rows[i].File = ""
	}
	if err := gob.NewEncoder(s.file).Encode(rows); err != nil {
		return s.failed(err)
	}
	end, err := s.file.Seek(0, io.SeekCurrent)
	if err != nil {
		return s.failed(err)
	}
	s.blocks, s.size = append(s.blocks, io.NewSectionReader(s.file, s.size, end-s.size)), end
	return nil
}

// take removes the first block, or the last.
func (s *spool) take(last bool) (rows []input.Row, err error) {
	var block *io.SectionReader
	if n := len(s.blocks) - 1; last {
		block, s.blocks = s.blocks[n], s.blocks[:n]
	} else {
		block, s.blocks = s.blocks[0], s.blocks[1:]
	}
	if err := gob.NewDecoder(block).Decode(&rows); err != nil {
		return nil, s.failed(err)
	}
	for i := range rows {
		rows[i].File = s.name
	}
	return rows, nil
}

func (s *spool) failed(err error) error {
	return fmt.Errorf("%s seems to be sorted newest first, and turning it round takes a temporary file (see TMPDIR): %w", safe.Text(s.name), err)
}

func (s *spool) close() {
	if s.file != nil {
		_ = s.file.Close()
		_ = os.Remove(s.file.Name())
		s.file = nil
	}
}
