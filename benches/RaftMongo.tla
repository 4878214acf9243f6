------------------------------ MODULE RaftMongo ------------------------------
\* The steps of model/src/raft_mongo in TLA+, so that TLC can be timed on the same states.
EXTENDS Integers, FiniteSets, Sequences
CONSTANTS Members, Terms, Entries
VARIABLES term, leads, log, point, committed

At(i, k) == IF k = 0 \/ k > Len(log[i]) THEN 0 ELSE log[i][k]
LastTerm(i) == IF Len(log[i]) = 0 THEN 0 ELSE log[i][Len(log[i])]
Last(i) == <<LastTerm(i), Len(log[i])>>
Less(a, b) == a[1] < b[1] \/ (a[1] = b[1] /\ a[2] < b[2])
Majorities == {V \in SUBSET Members : 2 * Cardinality(V) > Cardinality(Members)}
CanSync(i, j) == Len(log[j]) > Len(log[i]) /\ At(j, Len(log[i])) = LastTerm(i)
CanRollBack(i, j) == Len(log[i]) > 0 /\ LastTerm(i) < LastTerm(j) /\ At(j, Len(log[i])) # LastTerm(i)

Init ==
  /\ term = [i \in Members |-> 0]
  /\ leads = [i \in Members |-> FALSE]
  /\ log = [i \in Members |-> <<>>]
  /\ point = [i \in Members |-> <<0, 0>>]
  /\ committed = {}

Pull(i, j) ==
  /\ ~leads[i] /\ CanSync(i, j)
  /\ \E k \in Len(log[i]) + 1 .. Len(log[j]) : log' = [log EXCEPT ![i] = @ \o SubSeq(log[j], Len(@) + 1, k)]
  /\ UNCHANGED <<term, leads, point, committed>>

RollBack(i, j) ==
  /\ CanRollBack(i, j)
  /\ log' = [log EXCEPT ![i] = SubSeq(@, 1, Len(@) - 1)]
  /\ UNCHANGED <<term, leads, point, committed>>

Elect(i) == \E V \in Majorities :
  /\ \A v \in V : term[v] <= term[i] /\ ~Less(Last(i), Last(v))
  /\ term' = [v \in Members |-> IF v \in V \/ v = i THEN term[i] + 1 ELSE term[v]]
  /\ leads' = [v \in Members |-> IF v \in V THEN v = i ELSE leads[v]]
  /\ UNCHANGED <<log, point, committed>>

StepDown(i) == leads[i] /\ leads' = [leads EXCEPT ![i] = FALSE] /\ UNCHANGED <<term, log, point, committed>>

Write(i) ==
  /\ leads[i]
  /\ \E n \in 1 .. 2 : log' = [log EXCEPT ![i] = @ \o [k \in 1 .. n |-> term[i]]]
  /\ UNCHANGED <<term, leads, point, committed>>

LearnTerm(i, j) ==
  /\ term[j] > term[i]
  /\ term' = [term EXCEPT ![i] = term[j]]
  /\ leads' = [leads EXCEPT ![i] = FALSE]
  /\ UNCHANGED <<log, point, committed>>

Commit(i) == leads[i] /\ \E k \in point[i][2] + 1 .. Len(log[i]) :
  /\ log[i][k] = term[i]
  /\ {v \in Members : At(v, k) = term[i] /\ term[v] <= term[i]} \in Majorities
  /\ committed' = committed \cup {<<log[i][m], m>> : m \in point[i][2] + 1 .. k}
  /\ point' = [point EXCEPT ![i] = <<term[i], k>>]
  /\ UNCHANGED <<term, leads, log>>

LearnByHeartbeat(i, j) ==
  /\ Less(point[i], point[j]) /\ point[j][1] = LastTerm(i)
  /\ point' = [point EXCEPT ![i] = point[j]]
  /\ UNCHANGED <<term, leads, log, committed>>

LearnFromSource(i, j) ==
  /\ Less(point[i], point[j]) /\ (CanSync(i, j) \/ log[i] = log[j])
  /\ point' = [point EXCEPT ![i] = IF point[j][1] <= LastTerm(i) THEN point[j] ELSE Last(i)]
  /\ UNCHANGED <<term, leads, log, committed>>

Next == \E i \in Members :
  \/ Elect(i) \/ StepDown(i) \/ Write(i) \/ Commit(i)
  \/ \E j \in Members : Pull(i, j) \/ RollBack(i, j) \/ LearnTerm(i, j) \/ LearnByHeartbeat(i, j) \/ LearnFromSource(i, j)

Bounds == \A i \in Members : term[i] <= Terms /\ Len(log[i]) <= Entries
OnePrimaryPerTerm == \A i, j \in Members : i # j /\ leads[i] /\ leads[j] => term[i] # term[j]
NeverRollbackCommitted == \A i, j \in Members : ~(Last(i) \in committed /\ CanRollBack(i, j))
NeverRollbackBeforeCommitPoint == \A i, j \in Members : ~(~Less(point[i], Last(i)) /\ CanRollBack(i, j))
==============================================================================
