/* The steps of model/src/specs/raft_mongo for three members, so that Spin can be timed on the same states.
   Define TERMS and ENTRIES, each up to 4. Each step is one d_step, so Spin stores no intermediate state. */

/* A log has three bits for each entry's term, from index 1. An optime is 8 * term + index. */
byte term[3], size[3], point[3];
bit leads[3];
short oplog[3];
int committed;

#define AT(i, k) ((oplog[i] << 3 >> (3 * (k))) & 7)
#define LAST_TERM(i) AT(i, size[i])
#define LAST(i) (8 * LAST_TERM(i) + size[i])
#define CAN_SYNC(i, j) (size[j] > size[i] && AT(j, size[i]) == LAST_TERM(i))
#define CAN_ROLL_BACK(i, j) (size[i] > 0 && LAST_TERM(i) < LAST_TERM(j) && AT(j, size[i]) != LAST_TERM(i))
#define IN(set, j) ((set) >> (j) & 1)
#define VOTES(i, set, j) (!IN(set, j) || term[j] <= term[i] && LAST(j) <= LAST(i))
#define HAS_COPY(i, j, k) (AT(j, k) == term[i] && term[j] <= term[i])
#define ENTRY_BIT(entry_term, k) (1 << (4 * (entry_term) + (k) - 4))
#define NEW_BIT(i, last, k) ((k) > (point[i] & 7) && (k) <= (last) -> ENTRY_BIT(AT(i, k), k) : 0)

#define FOLLOW(i, set, j) if :: j != i && IN(set, j) -> term[j] = term[i]; leads[j] = 0 :: else fi
#define ELECT(i, set) :: d_step { term[i] < TERMS && VOTES(i, set, 0) && VOTES(i, set, 1) && VOTES(i, set, 2) -> \
  term[i]++; leads[i] = leads[i] || IN(set, i); FOLLOW(i, set, 0); FOLLOW(i, set, 1); FOLLOW(i, set, 2); skip }
#define WRITE(i, count) :: d_step { leads[i] && size[i] + count <= ENTRIES -> \
  oplog[i] = oplog[i] | term[i] * (8 * count - 7) << (3 * size[i]); size[i] = size[i] + count }
#define COMMIT(i, k) :: d_step { leads[i] && k > (point[i] & 7) && AT(i, k) == term[i] && \
    HAS_COPY(i, 0, k) + HAS_COPY(i, 1, k) + HAS_COPY(i, 2, k) >= 2 -> \
  committed = committed | NEW_BIT(i, k, 1) | NEW_BIT(i, k, 2) | NEW_BIT(i, k, 3) | NEW_BIT(i, k, 4); \
  point[i] = 8 * term[i] + k }
#define APPEND(i, j, k) :: d_step { !leads[i] && k > size[i] && k <= size[j] && CAN_SYNC(i, j) -> \
  oplog[i] = oplog[i] | oplog[j] & ((1 << (3 * k)) - (1 << (3 * size[i]))); size[i] = k }
#define PEER(i, j) APPEND(i, j, 1) APPEND(i, j, 2) APPEND(i, j, 3) APPEND(i, j, 4) \
  :: d_step { CAN_ROLL_BACK(i, j) -> size[i]--; oplog[i] = oplog[i] & ((1 << (3 * size[i])) - 1) } \
  :: d_step { term[j] > term[i] -> term[i] = term[j]; leads[i] = 0 } \
  :: d_step { point[j] > point[i] && point[j] >> 3 == LAST_TERM(i) -> point[i] = point[j] } \
  :: d_step { point[j] > point[i] && (CAN_SYNC(i, j) || oplog[i] == oplog[j]) -> \
    point[i] = (point[j] >> 3 <= LAST_TERM(i) -> point[j] : LAST(i)) }
#define MEMBER(i, j, k) ELECT(i, 3) ELECT(i, 5) ELECT(i, 6) ELECT(i, 7) WRITE(i, 1) WRITE(i, 2) \
  COMMIT(i, 1) COMMIT(i, 2) COMMIT(i, 3) COMMIT(i, 4) :: d_step { leads[i] -> leads[i] = 0 } PEER(i, j) PEER(i, k)
#define SHARE_TERM(i, j) (leads[i] && leads[j] && term[i] == term[j])

active proctype replica_set() {
end:
  do
  MEMBER(0, 1, 2) MEMBER(1, 0, 2) MEMBER(2, 0, 1)
  /* The property one-primary-per-term. */
  :: d_step { SHARE_TERM(0, 1) || SHARE_TERM(0, 2) || SHARE_TERM(1, 2) -> assert(false) }
  od
}
