# Generated from proto/ by `make generate`. Do not edit.
"""The API as encoded FileDescriptorProtos, each after those that it imports."""

FILES = [
    (
        b"\n\x17palier/v1/session.proto\x12\t"
        b'palier.v1"\xbe\x03\n\x07Session\x12\x0e\n\x02id'
        b"\x18\x01 \x01(\tR\x02id\x12\x14\n\x05agent\x18\x02 \x01(\tR\x05"
        b"agent\x12!\n\x0cdisplay_name\x18\x03 \x01(\t"
        b"R\x0bdisplayName\x12&\n\x05level\x18\x04 \x01("
        b"\x0e2\x10.palier.v1.LevelR\x05level\x12"
        b"\x1c\n\tworkspace\x18\x05 \x01(\tR\tworkspa"
        b"ce\x12\x14\n\x05tools\x18\x06 \x03(\tR\x05tools\x12#\n"
        b"\rsystem_prompt\x18\x07 \x01(\tR\x0csyste"
        b"mPrompt\x128\n\x0benforcement\x18\x08 \x01("
        b"\x0b2\x16.palier.v1.EnforcementR\x0b"
        b'enforcement\x12"\n\x04gaps\x18\t \x03(\x0b2\x0e'
        b".palier.v1.GapR\x04gaps\x12\x1a\n\x08war"
        b"nings\x18\n \x03(\tR\x08warnings\x12\x1b\n\tpa"
        b"rent_id\x18\x0b \x01(\tR\x08parentId\x12 \n\x0c"
        b"opened_at_ms\x18\x0c \x01(\x03R\nopenedA"
        b"tMs\x120\n\x14idle_timeout_seconds"
        b'\x18\r \x01(\rR\x12idleTimeoutSeconds"'
        b"\x8f\x01\n\x0bEnforcement\x12!\n\x0clandlock"
        b"_abi\x18\x01 \x01(\rR\x0blandlockAbi\x12#\n\x04"
        b"tier\x18\x02 \x01(\x0e2\x0f.palier.v1.Tier"
        b"R\x04tier\x12 \n\x0bprotections\x18\x03 \x03(\t"
        b"R\x0bprotections\x12\x16\n\x06limits\x18\x04 \x01"
        b'(\tR\x06limits"S\n\x03Gap\x12\x12\n\x04name\x18\x01'
        b" \x01(\tR\x04name\x12 \n\x0bdescription\x18\x02"
        b" \x01(\tR\x0bdescription\x12\x16\n\x06remedy"
        b"\x18\x03 \x01(\tR\x06remedy*h\n\x05Level\x12\x15\n\x11"
        b"LEVEL_UNSPECIFIED\x10\x00\x12\x0e\n\nLEVE"
        b"L_SAFE\x10\x01\x12\x11\n\rLEVEL_NEUTRAL\x10\x02"
        b"\x12\x15\n\x11LEVEL_DESTRUCTIVE\x10\x03\x12\x0e\n\n"
        b"LEVEL_YOLO\x10\x04*k\n\x04Tier\x12\x14\n\x10TIE"
        b"R_UNSPECIFIED\x10\x00\x12\x13\n\x0fTIER_NAM"
        b"ESPACES\x10\x01\x12\x11\n\rTIER_LANDLOCK\x10"
        b"\x02\x12\x12\n\x0eTIER_CONTAINER\x10\x03\x12\x11\n\rTI"
        b"ER_IN_PLACE\x10\x04b\x06proto3"
    ),
    (
        b"\n\x17palier/v1/changes.proto\x12\t"
        b'palier.v1"G\n\x06Change\x12\x12\n\x04path'
        b"\x18\x01 \x01(\tR\x04path\x12)\n\x04kind\x18\x02 \x01(\x0e2"
        b"\x15.palier.v1.ChangeKindR\x04kin"
        b'd"\xe3\x02\n\tChangeSet\x12\x0e\n\x02id\x18\x01 \x01(\t'
        b"R\x02id\x12\x1d\n\nsession_id\x18\x02 \x01(\tR\ts"
        b"essionId\x12\x1c\n\tworkspace\x18\x03 \x01(\t"
        b"R\tworkspace\x12\x12\n\x04tool\x18\x04 \x01(\tR\x04"
        b"tool\x12\x18\n\x07subject\x18\x05 \x01(\tR\x07subj"
        b"ect\x12\x17\n\x07time_ms\x18\x06 \x01(\x03R\x06timeM"
        b"s\x12\x18\n\x07pending\x18\x07 \x01(\x08R\x07pending"
        b"\x12\x18\n\x07summary\x18\x08 \x01(\tR\x07summary\x12"
        b"+\n\x07changes\x18\t \x03(\x0b2\x11.palier.v"
        b"1.ChangeR\x07changes\x12!\n\x0cmore_c"
        b"hanges\x18\n \x01(\x04R\x0bmoreChanges\x12\x12"
        b"\n\x04diff\x18\x0b \x01(\tR\x04diff\x12\x14\n\x05notes"
        b"\x18\x0c \x03(\tR\x05notes\x12\x14\n\x05spent\x18\r \x01("
        b'\x08R\x05spent"O\n\tSelection\x12\x1c\n\two'
        b"rkspace\x18\x01 \x01(\tR\tworkspace\x12\x0e\n"
        b"\x02id\x18\x02 \x01(\tR\x02id\x12\x14\n\x05paths\x18\x03 \x03("
        b'\tR\x05paths"\xa4\x01\n\x06Replay\x12\x12\n\x04done'
        b"\x18\x01 \x01(\x08R\x04done\x12.\n\x07changes\x18\x02 \x01"
        b"(\x0b2\x14.palier.v1.ChangeSetR\x07c"
        b"hanges\x12\x1c\n\tconflicts\x18\x03 \x03(\tR\t"
        b"conflicts\x12\x18\n\x07message\x18\x04 \x01(\tR"
        b"\x07message\x12\x1e\n\nincomplete\x18\x05 \x01("
        b"\x08R\nincomplete*u\n\nChangeKind"
        b"\x12\x1b\n\x17CHANGE_KIND_UNSPECIFIED"
        b"\x10\x00\x12\x17\n\x13CHANGE_KIND_CREATED\x10\x01"
        b"\x12\x18\n\x14CHANGE_KIND_MODIFIED\x10\x02\x12"
        b"\x17\n\x13CHANGE_KIND_DELETED\x10\x03b\x06p"
        b"roto3"
    ),
    (
        b"\n\x15palier/v1/tools.proto\x12\tpa"
        b"lier.v1\x1a\x17palier/v1/changes."
        b'proto"o\n\x0cReadFileArgs\x12\x12\n\x04pa'
        b"th\x18\x01 \x01(\tR\x04path\x12\x1b\n\x06offset\x18\x02 "
        b"\x01(\x04H\x00R\x06offset\x88\x01\x01\x12\x19\n\x05limit\x18\x03"
        b" \x01(\x04H\x01R\x05limit\x88\x01\x01B\t\n\x07_offset"
        b'B\x08\n\x06_limit"\x9a\x01\n\x0eReadFileOutp'
        b"ut\x12\x18\n\x07content\x18\x01 \x01(\tR\x07conten"
        b"t\x12\x1c\n\ttruncated\x18\x02 \x01(\x08R\ttrunc"
        b"ated\x12$\n\x0bnext_offset\x18\x03 \x01(\x04H\x00"
        b"R\nnextOffset\x88\x01\x01\x12\x1a\n\x08encoding"
        b"\x18\x04 \x01(\tR\x08encodingB\x0e\n\x0c_next_o"
        b'ffset"\xa4\x02\n\x08GrepArgs\x12\x18\n\x07patte'
        b"rn\x18\x01 \x01(\tR\x07pattern\x12\x17\n\x04path\x18\x02"
        b" \x01(\tH\x00R\x04path\x88\x01\x01\x12\x17\n\x04glob\x18\x03 \x01"
        b"(\tH\x01R\x04glob\x88\x01\x01\x12$\n\x0bignore_cas"
        b"e\x18\x04 \x01(\x08H\x02R\nignoreCase\x88\x01\x01\x12\x19\n"
        b"\x05fixed\x18\x05 \x01(\x08H\x03R\x05fixed\x88\x01\x01\x12\x1d\n"
        b"\x07context\x18\x06 \x01(\rH\x04R\x07context\x88\x01"
        b"\x01\x12$\n\x0bmax_matches\x18\x07 \x01(\rH\x05R\nm"
        b"axMatches\x88\x01\x01B\x07\n\x05_pathB\x07\n\x05_g"
        b"lobB\x0e\n\x0c_ignore_caseB\x08\n\x06_fix"
        b"edB\n\n\x08_contextB\x0e\n\x0c_max_matc"
        b'hes"Z\n\nGrepOutput\x12.\n\x07matche'
        b"s\x18\x01 \x03(\x0b2\x14.palier.v1.GrepMat"
        b"chR\x07matches\x12\x1c\n\ttruncated\x18\x02 "
        b'\x01(\x08R\ttruncated"u\n\tGrepMatch'
        b"\x12\x12\n\x04path\x18\x01 \x01(\tR\x04path\x12\x12\n\x04lin"
        b"e\x18\x02 \x01(\x04R\x04line\x12\x12\n\x04text\x18\x03 \x01(\t"
        b"R\x04text\x12\x16\n\x06before\x18\x04 \x03(\tR\x06bef"
        b'ore\x12\x14\n\x05after\x18\x05 \x03(\tR\x05after"T'
        b"\n\x0bListDirArgs\x12\x17\n\x04path\x18\x01 \x01(\t"
        b"H\x00R\x04path\x88\x01\x01\x12\x19\n\x05depth\x18\x02 \x01(\rH"
        b"\x01R\x05depth\x88\x01\x01B\x07\n\x05_pathB\x08\n\x06_de"
        b'pth"Y\n\rListDirOutput\x12*\n\x07ent'
        b"ries\x18\x01 \x03(\x0b2\x10.palier.v1.Entr"
        b"yR\x07entries\x12\x1c\n\ttruncated\x18\x02 \x01"
        b'(\x08R\ttruncated"Y\n\x05Entry\x12\x12\n\x04n'
        b"ame\x18\x01 \x01(\tR\x04name\x12(\n\x04kind\x18\x02 \x01"
        b"(\x0e2\x14.palier.v1.EntryKindR\x04k"
        b'ind\x12\x12\n\x04size\x18\x03 \x01(\x04R\x04size"=\n\r'
        b"WriteFileArgs\x12\x12\n\x04path\x18\x01 \x01(\t"
        b"R\x04path\x12\x18\n\x07content\x18\x02 \x01(\tR\x07co"
        b'ntent"P\n\x0fWriteFileOutput\x12#\n'
        b"\rbytes_written\x18\x01 \x01(\x04R\x0cbytes"
        b"Written\x12\x18\n\x07created\x18\x02 \x01(\x08R\x07c"
        b'reated"\x96\x01\n\x0cEditFileArgs\x12\x12\n\x04'
        b"path\x18\x01 \x01(\tR\x04path\x12\x1d\n\nold_str"
        b"ing\x18\x02 \x01(\tR\toldString\x12\x1d\n\nnew"
        b"_string\x18\x03 \x01(\tR\tnewString\x12$\n"
        b"\x0breplace_all\x18\x04 \x01(\x08H\x00R\nrepla"
        b'ceAll\x88\x01\x01B\x0e\n\x0c_replace_all"H\n'
        b'\x0eEditFileOutput\x12"\n\x0creplacem'
        b"ents\x18\x01 \x01(\x04R\x0creplacements\x12\x12\n"
        b'\x04diff\x18\x02 \x01(\tR\x04diff"U\n\x0eDelete'
        b"PathArgs\x12\x12\n\x04path\x18\x01 \x01(\tR\x04pat"
        b"h\x12!\n\trecursive\x18\x02 \x01(\x08H\x00R\trec"
        b'ursive\x88\x01\x01B\x0c\n\n_recursive",\n\x10'
        b"DeletePathOutput\x12\x18\n\x07deleted"
        b'\x18\x01 \x01(\x04R\x07deleted"2\n\x0cMovePath'
        b"Args\x12\x12\n\x04from\x18\x01 \x01(\tR\x04from\x12\x0e\n"
        b'\x02to\x18\x02 \x01(\tR\x02to"\x10\n\x0eMovePathOu'
        b'tput"\xd1\x02\n\x08BashArgs\x12\x18\n\x07comman'
        b"d\x18\x01 \x01(\tR\x07command\x12,\n\x0ftimeout"
        b"_seconds\x18\x02 \x01(\rH\x00R\x0etimeoutSe"
        b"conds\x88\x01\x01\x12\x19\n\x05stdin\x18\x03 \x01(\tH\x01R\x05"
        b"stdin\x88\x01\x01\x12#\n\nbackground\x18\x04 \x01("
        b"\x08H\x02R\nbackground\x88\x01\x01\x12\x1d\n\x07previ"
        b"ew\x18\x05 \x01(\x08H\x03R\x07preview\x88\x01\x01\x125\n\x06a"
        b"ccess\x18\x06 \x01(\x0b2\x18.palier.v1.Acc"
        b"essRequestH\x04R\x06access\x88\x01\x01\x12\x19\n\x05"
        b"apply\x18\x07 \x01(\tH\x05R\x05apply\x88\x01\x01B\x12\n\x10"
        b"_timeout_secondsB\x08\n\x06_stdinB"
        b"\r\n\x0b_backgroundB\n\n\x08_previewB"
        b'\t\n\x07_accessB\x08\n\x06_apply"\xb8\x01\n\rAc'
        b"cessRequest\x12\x16\n\x06reason\x18\x01 \x01(\t"
        b"R\x06reason\x12\x17\n\x04read\x18\x02 \x01(\tH\x00R\x04r"
        b"ead\x88\x01\x01\x12\x19\n\x05write\x18\x03 \x01(\tH\x01R\x05wr"
        b"ite\x88\x01\x01\x12\x17\n\x04host\x18\x04 \x01(\tH\x02R\x04hos"
        b"t\x88\x01\x01\x12\x1b\n\x06socket\x18\x05 \x01(\tH\x03R\x06soc"
        b"ket\x88\x01\x01B\x07\n\x05_readB\x08\n\x06_writeB\x07"
        b'\n\x05_hostB\t\n\x07_socket"_\n\rJobOu'
        b"tputArgs\x12\x15\n\x06job_id\x18\x01 \x01(\tR\x05j"
        b"obId\x12&\n\x0cwait_seconds\x18\x02 \x01(\rH"
        b"\x00R\x0bwaitSeconds\x88\x01\x01B\x0f\n\r_wait_"
        b'seconds"$\n\x0bJobStopArgs\x12\x15\n\x06j'
        b'ob_id\x18\x01 \x01(\tR\x05jobId"\xa2\x03\n\nBash'
        b"Output\x12\x16\n\x06stdout\x18\x01 \x01(\tR\x06std"
        b"out\x12\x16\n\x06stderr\x18\x02 \x01(\tR\x06stderr"
        b"\x12 \n\texit_code\x18\x03 \x01(\x05H\x00R\x08exit"
        b"Code\x88\x01\x01\x12\x1b\n\ttimed_out\x18\x04 \x01(\x08R"
        b"\x08timedOut\x12\x1c\n\ttruncated\x18\x05 \x01("
        b"\x08R\ttruncated\x12#\n\rdropped_byt"
        b"es\x18\x06 \x01(\x04R\x0cdroppedBytes\x12\x1a\n\x06j"
        b"ob_id\x18\x07 \x01(\tH\x01R\x05jobId\x88\x01\x01\x12\x18\n\x07"
        b"running\x18\x08 \x01(\x08R\x07running\x12\x10\n\x03c"
        b"wd\x18\t \x01(\tR\x03cwd\x12+\n\x07changes\x18\n "
        b"\x03(\x0b2\x11.palier.v1.ChangeR\x07cha"
        b"nges\x12!\n\x0cmore_changes\x18\x0b \x01(\x04R"
        b'\x0bmoreChanges\x12"\n\npreview_id\x18'
        b"\x0c \x01(\tH\x02R\tpreviewId\x88\x01\x01B\x0c\n\n_e"
        b"xit_codeB\t\n\x07_job_idB\r\n\x0b_pre"
        b'view_id"H\n\x13AskUserQuestionA'
        b"rgs\x121\n\tquestions\x18\x01 \x03(\x0b2\x13.pa"
        b"lier.v1.QuestionR\tquestions"
        b'"\xef\x01\n\x08Question\x12\x1a\n\x08question\x18\x01'
        b" \x01(\tR\x08question\x12\x1b\n\x06header\x18\x02 "
        b"\x01(\tH\x00R\x06header\x88\x01\x01\x123\n\x07options"
        b"\x18\x03 \x03(\x0b2\x19.palier.v1.Question"
        b"OptionR\x07options\x12&\n\x0cmulti_se"
        b"lect\x18\x04 \x01(\x08H\x01R\x0bmultiSelect\x88\x01"
        b'\x01\x12"\n\nhide_other\x18\x05 \x01(\x08H\x02R\thi'
        b"deOther\x88\x01\x01B\t\n\x07_headerB\x0f\n\r_m"
        b'ulti_selectB\r\n\x0b_hide_other"'
        b"\x90\x01\n\x0eQuestionOption\x12\x14\n\x05label"
        b"\x18\x01 \x01(\tR\x05label\x12%\n\x0bdescriptio"
        b"n\x18\x02 \x01(\tH\x00R\x0bdescription\x88\x01\x01\x12("
        b"\n\x04risk\x18\x03 \x01(\x0e2\x0f.palier.v1.Ri"
        b"skH\x01R\x04risk\x88\x01\x01B\x0e\n\x0c_descripti"
        b'onB\x07\n\x05_risk"D\n\x15AskUserQuest'
        b"ionOutput\x12+\n\x07answers\x18\x01 \x03(\x0b2"
        b"\x11.palier.v1.AnswerR\x07answers"
        b'"o\n\x06Answer\x12\x1a\n\x08question\x18\x01 \x01('
        b"\tR\x08question\x12\x16\n\x06answer\x18\x02 \x01(\t"
        b"R\x06answer\x12\x19\n\x08is_other\x18\x03 \x01(\x08R"
        b"\x07isOther\x12\x16\n\x06labels\x18\x04 \x03(\tR\x06l"
        b'abels"\xa3\x01\n\x13ReportAmbiguityAr'
        b"gs\x12\x1a\n\x08question\x18\x01 \x01(\tR\x08quest"
        b"ion\x123\n\x07options\x18\x02 \x03(\x0b2\x19.pali"
        b"er.v1.QuestionOptionR\x07optio"
        b"ns\x12#\n\rdefault_taken\x18\x03 \x01(\tR\x0c"
        b"defaultTaken\x12\x16\n\x06reason\x18\x04 \x01("
        b'\tR\x06reason"\x17\n\x15ReportAmbiguit'
        b"yOutput*~\n\tEntryKind\x12\x1a\n\x16ENT"
        b"RY_KIND_UNSPECIFIED\x10\x00\x12\x13\n\x0fEN"
        b"TRY_KIND_FILE\x10\x01\x12\x12\n\x0eENTRY_KI"
        b"ND_DIR\x10\x02\x12\x16\n\x12ENTRY_KIND_SYML"
        b"INK\x10\x03\x12\x14\n\x10ENTRY_KIND_OTHER\x10\x04"
        b"*H\n\x04Risk\x12\x14\n\x10RISK_UNSPECIFIE"
        b"D\x10\x00\x12\r\n\tRISK_SAFE\x10\x01\x12\x0c\n\x08RISK_"
        b"LOW\x10\x02\x12\r\n\tRISK_HIGH\x10\x03b\x06proto"
        b"3"
    ),
    (
        b"\n\x15palier/v1/agent.proto\x12\tpa"
        b"lier.v1\x1a\x17palier/v1/session."
        b"proto\x1a\x15palier/v1/tools.prot"
        b'o"\xab\x03\n\x12OpenSessionRequest\x12#\n'
        b"\x0cprofile_name\x18\x01 \x01(\tH\x00R\x0bprof"
        b"ileName\x12#\n\x0cprofile_path\x18\x02 \x01"
        b"(\tH\x00R\x0bprofilePath\x12#\n\x0cprofil"
        b"e_toml\x18\x03 \x01(\tH\x00R\x0bprofileToml"
        b"\x12\x1c\n\tworkspace\x18\x04 \x01(\tR\tworksp"
        b"ace\x12P\n\x0benvironment\x18\x05 \x03(\x0b2.."
        b"palier.v1.OpenSessionReques"
        b"t.EnvironmentEntryR\x0benviron"
        b"ment\x12\x1b\n\tparent_id\x18\x06 \x01(\tR\x08pa"
        b"rentId\x125\n\x14idle_timeout_seco"
        b"nds\x18\x07 \x01(\rH\x01R\x12idleTimeoutSec"
        b"onds\x88\x01\x01\x1a>\n\x10EnvironmentEntry"
        b"\x12\x10\n\x03key\x18\x01 \x01(\tR\x03key\x12\x14\n\x05value"
        b"\x18\x02 \x01(\tR\x05value:\x028\x01B\t\n\x07profil"
        b'eB\x17\n\x15_idle_timeout_seconds"'
        b"C\n\x13OpenSessionResponse\x12,\n\x07s"
        b"ession\x18\x01 \x01(\x0b2\x12.palier.v1.Se"
        b'ssionR\x07session"7\n\x16DescribeS'
        b"essionRequest\x12\x1d\n\nsession_id"
        b'\x18\x01 \x01(\tR\tsessionId"G\n\x17Descri'
        b"beSessionResponse\x12,\n\x07sessio"
        b"n\x18\x01 \x01(\x0b2\x12.palier.v1.Session"
        b'R\x07session"3\n\x12HoldSessionReq'
        b"uest\x12\x1d\n\nsession_id\x18\x01 \x01(\tR\ts"
        b'essionId"\x15\n\x13HoldSessionResp'
        b'onse"4\n\x13CloseSessionRequest'
        b"\x12\x1d\n\nsession_id\x18\x01 \x01(\tR\tsessi"
        b'onId"D\n\x14CloseSessionRespons'
        b"e\x12,\n\x07reports\x18\x01 \x01(\x0b2\x12.palier"
        b'.v1.ReportsR\x07reports"1\n\x10Lis'
        b"tToolsRequest\x12\x1d\n\nsession_id"
        b'\x18\x01 \x01(\tR\tsessionId"D\n\x11ListTo'
        b"olsResponse\x12/\n\x05tools\x18\x01 \x03(\x0b2"
        b"\x19.palier.v1.ToolDefinitionR"
        b'\x05tools"\xa8\x01\n\x0eToolDefinition\x12\x12'
        b"\n\x04name\x18\x01 \x01(\tR\x04name\x12 \n\x0bdescr"
        b"iption\x18\x02 \x01(\tR\x0bdescription\x12!"
        b"\n\x0cinput_schema\x18\x03 \x01(\tR\x0binput"
        b"Schema\x12\x1b\n\tread_only\x18\x04 \x01(\x08R\x08"
        b"readOnly\x12 \n\x0bdestructive\x18\x05 \x01"
        b'(\x08R\x0bdestructive"\xf4\x05\n\x08ToolCal'
        b"l\x12)\n\x04json\x18\x01 \x01(\x0b2\x13.palier.v1"
        b".JsonCallH\x00R\x04json\x126\n\tread_f"
        b"ile\x18\x02 \x01(\x0b2\x17.palier.v1.ReadF"
        b"ileArgsH\x00R\x08readFile\x12)\n\x04grep"
        b"\x18\x03 \x01(\x0b2\x13.palier.v1.GrepArgs"
        b"H\x00R\x04grep\x123\n\x08list_dir\x18\x04 \x01(\x0b2"
        b"\x16.palier.v1.ListDirArgsH\x00R\x07"
        b"listDir\x129\n\nwrite_file\x18\x05 \x01(\x0b"
        b"2\x18.palier.v1.WriteFileArgsH"
        b"\x00R\twriteFile\x126\n\tedit_file\x18\x06"
        b" \x01(\x0b2\x17.palier.v1.EditFileAr"
        b"gsH\x00R\x08editFile\x12<\n\x0bdelete_pa"
        b"th\x18\x07 \x01(\x0b2\x19.palier.v1.Delete"
        b"PathArgsH\x00R\ndeletePath\x126\n\tm"
        b"ove_path\x18\x08 \x01(\x0b2\x17.palier.v1."
        b"MovePathArgsH\x00R\x08movePath\x12)\n"
        b"\x04bash\x18\t \x01(\x0b2\x13.palier.v1.Bas"
        b"hArgsH\x00R\x04bash\x129\n\njob_output"
        b"\x18\n \x01(\x0b2\x18.palier.v1.JobOutpu"
        b"tArgsH\x00R\tjobOutput\x123\n\x08job_s"
        b"top\x18\x0b \x01(\x0b2\x16.palier.v1.JobSt"
        b"opArgsH\x00R\x07jobStop\x12L\n\x11ask_us"
        b"er_question\x18\x0c \x01(\x0b2\x1e.palier."
        b"v1.AskUserQuestionArgsH\x00R\x0fa"
        b"skUserQuestion\x12K\n\x10report_am"
        b"biguity\x18\r \x01(\x0b2\x1e.palier.v1.R"
        b"eportAmbiguityArgsH\x00R\x0frepor"
        b'tAmbiguityB\x06\n\x04tool"<\n\x08JsonC'
        b"all\x12\x12\n\x04name\x18\x01 \x01(\tR\x04name\x12\x1c\n\t"
        b'arguments\x18\x02 \x01(\tR\targuments"'
        b"\xf9\x05\n\nToolResult\x12)\n\x06status\x18\x01 "
        b"\x01(\x0e2\x11.palier.v1.StatusR\x06sta"
        b"tus\x12\x17\n\x07call_id\x18\x02 \x01(\tR\x06callI"
        b"d\x12\x18\n\x07message\x18\x03 \x01(\tR\x07message"
        b"\x12\x12\n\x04gaps\x18\x04 \x03(\tR\x04gaps\x12\x14\n\x04jso"
        b"n\x18\x05 \x01(\tH\x00R\x04json\x128\n\tread_fil"
        b"e\x18\x06 \x01(\x0b2\x19.palier.v1.ReadFil"
        b"eOutputH\x00R\x08readFile\x12+\n\x04grep"
        b"\x18\x07 \x01(\x0b2\x15.palier.v1.GrepOutp"
        b"utH\x00R\x04grep\x125\n\x08list_dir\x18\x08 \x01("
        b"\x0b2\x18.palier.v1.ListDirOutput"
        b"H\x00R\x07listDir\x12;\n\nwrite_file\x18\t"
        b" \x01(\x0b2\x1a.palier.v1.WriteFileO"
        b"utputH\x00R\twriteFile\x128\n\tedit_"
        b"file\x18\n \x01(\x0b2\x19.palier.v1.Edit"
        b"FileOutputH\x00R\x08editFile\x12>\n\x0bd"
        b"elete_path\x18\x0b \x01(\x0b2\x1b.palier.v"
        b"1.DeletePathOutputH\x00R\ndelet"
        b"ePath\x128\n\tmove_path\x18\x0c \x01(\x0b2\x19."
        b"palier.v1.MovePathOutputH\x00R"
        b"\x08movePath\x12+\n\x04bash\x18\r \x01(\x0b2\x15.p"
        b"alier.v1.BashOutputH\x00R\x04bash"
        b"\x12N\n\x11ask_user_question\x18\x0e \x01(\x0b"
        b"2 .palier.v1.AskUserQuestio"
        b"nOutputH\x00R\x0faskUserQuestion\x12"
        b"M\n\x10report_ambiguity\x18\x0f \x01(\x0b2 "
        b".palier.v1.ReportAmbiguityO"
        b"utputH\x00R\x0freportAmbiguityB\x08\n"
        b'\x06output"W\n\rInvokeRequest\x12\x1d\n'
        b"\nsession_id\x18\x01 \x01(\tR\tsessionI"
        b"d\x12'\n\x04call\x18\x02 \x01(\x0b2\x13.palier.v1"
        b'.ToolCallR\x04call"?\n\x0eInvokeRe'
        b"sponse\x12-\n\x06result\x18\x01 \x01(\x0b2\x15.pa"
        b'lier.v1.ToolResultR\x06result"'
        b"]\n\x13InvokeStreamRequest\x12\x1d\n\ns"
        b"ession_id\x18\x01 \x01(\tR\tsessionId\x12"
        b"'\n\x04call\x18\x02 \x01(\x0b2\x13.palier.v1.T"
        b'oolCallR\x04call"B\n\x14InvokeStre'
        b"amResponse\x12*\n\x05event\x18\x01 \x01(\x0b2\x14"
        b".palier.v1.CallEventR\x05event"
        b'"\x97\x02\n\tCallEvent\x12\x18\n\x06stdout\x18\x01 '
        b"\x01(\x0cH\x00R\x06stdout\x12\x18\n\x06stderr\x18\x02 \x01"
        b"(\x0cH\x00R\x06stderr\x122\n\x07waiting\x18\x03 \x01"
        b"(\x0b2\x16.palier.v1.CallWaitingH"
        b"\x00R\x07waiting\x122\n\x07started\x18\x04 \x01(\x0b"
        b"2\x16.palier.v1.CallStartedH\x00R"
        b"\x07started\x12/\n\x06result\x18\x05 \x01(\x0b2\x15."
        b"palier.v1.ToolResultH\x00R\x06res"
        b"ult\x125\n\x08progress\x18\x06 \x01(\x0b2\x17.pal"
        b"ier.v1.CallProgressH\x00R\x08prog"
        b'ressB\x06\n\x04kind"8\n\x0cCallProgres'
        b"s\x12\x12\n\x04done\x18\x01 \x01(\x04R\x04done\x12\x14\n\x05to"
        b'tal\x18\x02 \x01(\x04R\x05total"*\n\x0bCallWai'
        b"ting\x12\x1b\n\tprompt_id\x18\x01 \x01(\tR\x08pr"
        b'omptId"\r\n\x0bCallStarted"\xd3\x01\n\x0fI'
        b"nteractRequest\x120\n\x05start\x18\x01 \x01"
        b"(\x0b2\x18.palier.v1.InteractStar"
        b"tH\x00R\x05start\x12\x16\n\x05stdin\x18\x02 \x01(\x0cH\x00"
        b"R\x05stdin\x12!\n\x0bclose_stdin\x18\x03 \x01("
        b"\x08H\x00R\ncloseStdin\x12\x18\n\x06signal\x18\x04"
        b" \x01(\x05H\x00R\x06signal\x121\n\x06resize\x18\x05 "
        b"\x01(\x0b2\x17.palier.v1.TerminalSiz"
        b'eH\x00R\x06resizeB\x06\n\x04kind"\x8c\x01\n\rInt'
        b"eractStart\x12\x1d\n\nsession_id\x18\x01 "
        b"\x01(\tR\tsessionId\x12'\n\x04bash\x18\x02 \x01("
        b"\x0b2\x13.palier.v1.BashArgsR\x04bas"
        b"h\x123\n\x08terminal\x18\x03 \x01(\x0b2\x17.palie"
        b"r.v1.TerminalSizeR\x08terminal"
        b'"<\n\x0cTerminalSize\x12\x12\n\x04rows\x18\x01 '
        b"\x01(\rR\x04rows\x12\x18\n\x07columns\x18\x02 \x01(\rR"
        b'\x07columns">\n\x10InteractRespons'
        b"e\x12*\n\x05event\x18\x01 \x01(\x0b2\x14.palier.v"
        b'1.CallEventR\x05event"3\n\x12ListR'
        b"eportsRequest\x12\x1d\n\nsession_id"
        b'\x18\x01 \x01(\tR\tsessionId"C\n\x13ListRe'
        b"portsResponse\x12,\n\x07reports\x18\x01 "
        b"\x01(\x0b2\x12.palier.v1.ReportsR\x07re"
        b'ports"|\n\x07Reports\x126\n\x0bambigui'
        b"ties\x18\x01 \x03(\x0b2\x14.palier.v1.Ambi"
        b"guityR\x0bambiguities\x129\n\nunapp"
        b"roved\x18\x02 \x03(\x0b2\x19.palier.v1.Una"
        b'pprovedCallR\nunapproved"\xae\x01\n'
        b"\tAmbiguity\x12\x1d\n\nsession_id\x18\x01 "
        b"\x01(\tR\tsessionId\x12\x14\n\x05agent\x18\x02 \x01"
        b"(\tR\x05agent\x12/\n\x08question\x18\x03 \x01(\x0b"
        b"2\x13.palier.v1.QuestionR\x08ques"
        b"tion\x12#\n\rdefault_taken\x18\x04 \x01(\t"
        b"R\x0cdefaultTaken\x12\x16\n\x06reason\x18\x05 "
        b'\x01(\tR\x06reason"\x8c\x01\n\x0eUnapprovedC'
        b"all\x12\x1d\n\nsession_id\x18\x01 \x01(\tR\tse"
        b"ssionId\x12\x14\n\x05agent\x18\x02 \x01(\tR\x05age"
        b"nt\x12\x17\n\x07call_id\x18\x03 \x01(\tR\x06callId"
        b"\x12\x12\n\x04tool\x18\x04 \x01(\tR\x04tool\x12\x18\n\x07sub"
        b"ject\x18\x05 \x01(\tR\x07subject*\x95\x01\n\x06Sta"
        b"tus\x12\x16\n\x12STATUS_UNSPECIFIED\x10\x00"
        b"\x12\r\n\tSTATUS_OK\x10\x01\x12\x11\n\rSTATUS_D"
        b"ENIED\x10\x02\x12\x13\n\x0fSTATUS_DECLINED\x10"
        b"\x03\x12\x16\n\x12STATUS_NO_APPROVER\x10\x04\x12\x12"
        b"\n\x0eSTATUS_EXPIRED\x10\x05\x12\x10\n\x0cSTATU"
        b"S_ERROR\x10\x062\xc8\x05\n\x0cAgentService\x12"
        b"L\n\x0bOpenSession\x12\x1d.palier.v1."
        b"OpenSessionRequest\x1a\x1e.palier"
        b".v1.OpenSessionResponse\x12X\n\x0f"
        b"DescribeSession\x12!.palier.v1"
        b'.DescribeSessionRequest\x1a".p'
        b"alier.v1.DescribeSessionRes"
        b"ponse\x12N\n\x0bHoldSession\x12\x1d.pali"
        b"er.v1.HoldSessionRequest\x1a\x1e."
        b"palier.v1.HoldSessionRespon"
        b"se0\x01\x12O\n\x0cCloseSession\x12\x1e.pali"
        b"er.v1.CloseSessionRequest\x1a\x1f"
        b".palier.v1.CloseSessionResp"
        b"onse\x12F\n\tListTools\x12\x1b.palier."
        b"v1.ListToolsRequest\x1a\x1c.palie"
        b"r.v1.ListToolsResponse\x12=\n\x06I"
        b"nvoke\x12\x18.palier.v1.InvokeReq"
        b"uest\x1a\x19.palier.v1.InvokeResp"
        b"onse\x12Q\n\x0cInvokeStream\x12\x1e.pali"
        b"er.v1.InvokeStreamRequest\x1a\x1f"
        b".palier.v1.InvokeStreamResp"
        b"onse0\x01\x12G\n\x08Interact\x12\x1a.palier"
        b".v1.InteractRequest\x1a\x1b.palie"
        b"r.v1.InteractResponse(\x010\x01\x12L"
        b"\n\x0bListReports\x12\x1d.palier.v1.L"
        b"istReportsRequest\x1a\x1e.palier."
        b"v1.ListReportsResponseb\x06pro"
        b"to3"
    ),
    (
        b"\n\x18palier/v1/operator.proto\x12"
        b"\tpalier.v1\x1a\x17palier/v1/chang"
        b"es.proto\x1a\x17palier/v1/session"
        b".proto\x1a\x15palier/v1/tools.pro"
        b'to"4\n\x13WatchPromptsRequest\x12\x1d'
        b"\n\nsession_id\x18\x01 \x01(\tR\tsession"
        b'Id"\xae\x01\n\x14WatchPromptsResponse'
        b"\x121\n\x08attached\x18\x01 \x01(\x0b2\x13.palier"
        b".v1.AttachedH\x00R\x08attached\x12+\n"
        b"\x06prompt\x18\x02 \x01(\x0b2\x11.palier.v1.P"
        b"romptH\x00R\x06prompt\x12.\n\x07settled\x18"
        b"\x03 \x01(\x0b2\x12.palier.v1.SettledH\x00"
        b'R\x07settledB\x06\n\x04kind"\n\n\x08Attach'
        b'ed"]\n\x07Settled\x12\x1b\n\tprompt_id\x18'
        b"\x01 \x01(\tR\x08promptId\x125\n\nsettleme"
        b"nt\x18\x02 \x01(\x0e2\x15.palier.v1.Settle"
        b'mentR\nsettlement"\xfe\x01\n\x06Prompt'
        b"\x12\x0e\n\x02id\x18\x01 \x01(\tR\x02id\x12\x17\n\x07call_id"
        b"\x18\x02 \x01(\tR\x06callId\x12,\n\x07session\x18\x03"
        b" \x01(\x0b2\x12.palier.v1.SessionR\x07s"
        b'ession\x12"\n\rexpires_at_ms\x18\x04 \x01'
        b"(\x03R\x0bexpiresAtMs\x121\n\x08approval"
        b"\x18\x05 \x01(\x0b2\x13.palier.v1.Approval"
        b"H\x00R\x08approval\x12>\n\tquestions\x18\x06"
        b" \x01(\x0b2\x1e.palier.v1.AskUserQue"
        b"stionArgsH\x00R\tquestionsB\x06\n\x04k"
        b'ind"\xfa\x01\n\x08Approval\x12\x12\n\x04tool\x18\x01 '
        b"\x01(\tR\x04tool\x12\x18\n\x07summary\x18\x02 \x01(\tR"
        b"\x07summary\x12\x12\n\x04diff\x18\x03 \x01(\tR\x04dif"
        b"f\x12'\n\x04bash\x18\x04 \x01(\x0b2\x13.palier.v1"
        b".BashArgsR\x04bash\x12\x10\n\x03cwd\x18\x05 \x01("
        b"\tR\x03cwd\x12\x1a\n\x08warnings\x18\x06 \x03(\tR\x08w"
        b"arnings\x12%\n\x0esession_scopes\x18\x07"
        b" \x03(\tR\rsessionScopes\x12.\n\x07effe"
        b"cts\x18\x08 \x01(\x0b2\x14.palier.v1.Chang"
        b'eSetR\x07effects"\xc1\x01\n\x13AnswerPro'
        b"mptRequest\x12\x1b\n\tprompt_id\x18\x01 \x01"
        b"(\tR\x08promptId\x12,\n\x07verdict\x18\x02 \x01"
        b"(\x0e2\x12.palier.v1.VerdictR\x07ver"
        b"dict\x12\x16\n\x06reason\x18\x03 \x01(\tR\x06reaso"
        b"n\x12+\n\x07choices\x18\x04 \x03(\x0b2\x11.palier"
        b".v1.ChoiceR\x07choices\x12\x1a\n\x08appr"
        b'over\x18\x05 \x01(\tR\x08approver"G\n\x06Cho'
        b"ice\x12\x18\n\x07options\x18\x01 \x03(\rR\x07optio"
        b"ns\x12\x19\n\x05other\x18\x02 \x01(\tH\x00R\x05other\x88"
        b'\x01\x01B\x08\n\x06_other"\x16\n\x14AnswerPromp'
        b'tResponse"\x15\n\x13ListSessionsRe'
        b'quest"F\n\x14ListSessionsRespon'
        b"se\x12.\n\x08sessions\x18\x01 \x03(\x0b2\x12.pali"
        b'er.v1.SessionR\x08sessions"2\n\x11'
        b"ListGrantsRequest\x12\x1d\n\nsessio"
        b'n_id\x18\x01 \x01(\tR\tsessionId">\n\x12Li'
        b"stGrantsResponse\x12(\n\x06grants\x18"
        b"\x01 \x03(\x0b2\x10.palier.v1.GrantR\x06gr"
        b'ants"b\n\x05Grant\x12\x0e\n\x02id\x18\x01 \x01(\tR\x02'
        b"id\x12\x1d\n\nsession_id\x18\x02 \x01(\tR\tses"
        b"sionId\x12\x14\n\x05agent\x18\x03 \x01(\tR\x05agen"
        b't\x12\x14\n\x05scope\x18\x04 \x01(\tR\x05scope"/\n\x12'
        b"RevokeGrantRequest\x12\x19\n\x08grant"
        b'_id\x18\x01 \x01(\tR\x07grantId"\x15\n\x13Revok'
        b'eGrantResponse"W\n\x12ListChang'
        b"esRequest\x12\x1c\n\tworkspace\x18\x01 \x01("
        b"\tR\tworkspace\x12\x19\n\x05limit\x18\x02 \x01(\r"
        b'H\x00R\x05limit\x88\x01\x01B\x08\n\x06_limit"L\n\x13L'
        b"istChangesResponse\x125\n\x0bchang"
        b"e_sets\x18\x01 \x03(\x0b2\x14.palier.v1.Ch"
        b'angeSetR\nchangeSets"H\n\x12Diff'
        b"ChangesRequest\x122\n\tselection"
        b"\x18\x01 \x01(\x0b2\x14.palier.v1.Selectio"
        b'nR\tselection"E\n\x13DiffChanges'
        b"Response\x12.\n\x07changes\x18\x01 \x01(\x0b2\x14"
        b".palier.v1.ChangeSetR\x07chang"
        b'es"w\n\x12UndoChangesRequest\x122\n'
        b"\tselection\x18\x01 \x01(\x0b2\x14.palier.v"
        b"1.SelectionR\tselection\x12\x14\n\x05f"
        b"orce\x18\x02 \x01(\x08R\x05force\x12\x17\n\x07dry_ru"
        b'n\x18\x03 \x01(\x08R\x06dryRun"@\n\x13UndoChan'
        b"gesResponse\x12)\n\x06replay\x18\x01 \x01(\x0b"
        b"2\x11.palier.v1.ReplayR\x06replay"
        b'"x\n\x13ApplyChangesRequest\x122\n\t'
        b"selection\x18\x01 \x01(\x0b2\x14.palier.v1"
        b".SelectionR\tselection\x12\x14\n\x05fo"
        b"rce\x18\x02 \x01(\x08R\x05force\x12\x17\n\x07dry_run"
        b'\x18\x03 \x01(\x08R\x06dryRun"A\n\x14ApplyChan'
        b"gesResponse\x12)\n\x06replay\x18\x01 \x01(\x0b"
        b"2\x11.palier.v1.ReplayR\x06replay"
        b'"h\n\x12DropChangesRequest\x122\n\ts'
        b"election\x18\x01 \x01(\x0b2\x14.palier.v1."
        b"SelectionR\tselection\x12\x1e\n\neve"
        b'rything\x18\x02 \x01(\x08R\neverything"%'
        b"\n\x13DropChangesResponse\x12\x0e\n\x02id"
        b"\x18\x01 \x01(\tR\x02id*s\n\nSettlement\x12\x1a\n"
        b"\x16SETTLEMENT_UNSPECIFIED\x10\x00\x12\x17"
        b"\n\x13SETTLEMENT_ANSWERED\x10\x01\x12\x18\n\x14"
        b"SETTLEMENT_WITHDRAWN\x10\x02\x12\x16\n\x12S"
        b"ETTLEMENT_EXPIRED\x10\x03*^\n\x07Verd"
        b"ict\x12\x17\n\x13VERDICT_UNSPECIFIED\x10"
        b"\x00\x12\x10\n\x0cVERDICT_ONCE\x10\x01\x12\x13\n\x0fVERD"
        b"ICT_SESSION\x10\x02\x12\x13\n\x0fVERDICT_DE"
        b"CLINE\x10\x032\xa8\x06\n\x0fOperatorService"
        b"\x12Q\n\x0cWatchPrompts\x12\x1e.palier.v"
        b"1.WatchPromptsRequest\x1a\x1f.pal"
        b"ier.v1.WatchPromptsResponse"
        b"0\x01\x12O\n\x0cAnswerPrompt\x12\x1e.palier"
        b".v1.AnswerPromptRequest\x1a\x1f.p"
        b"alier.v1.AnswerPromptRespon"
        b"se\x12O\n\x0cListSessions\x12\x1e.palier"
        b".v1.ListSessionsRequest\x1a\x1f.p"
        b"alier.v1.ListSessionsRespon"
        b"se\x12I\n\nListGrants\x12\x1c.palier.v"
        b"1.ListGrantsRequest\x1a\x1d.palie"
        b"r.v1.ListGrantsResponse\x12L\n\x0b"
        b"RevokeGrant\x12\x1d.palier.v1.Rev"
        b"okeGrantRequest\x1a\x1e.palier.v1"
        b".RevokeGrantResponse\x12L\n\x0bLis"
        b"tChanges\x12\x1d.palier.v1.ListCh"
        b"angesRequest\x1a\x1e.palier.v1.Li"
        b"stChangesResponse\x12L\n\x0bDiffCh"
        b"anges\x12\x1d.palier.v1.DiffChang"
        b"esRequest\x1a\x1e.palier.v1.DiffC"
        b"hangesResponse\x12L\n\x0bUndoChang"
        b"es\x12\x1d.palier.v1.UndoChangesR"
        b"equest\x1a\x1e.palier.v1.UndoChan"
        b"gesResponse\x12O\n\x0cApplyChanges"
        b"\x12\x1e.palier.v1.ApplyChangesRe"
        b"quest\x1a\x1f.palier.v1.ApplyChan"
        b"gesResponse\x12L\n\x0bDropChanges\x12"
        b"\x1d.palier.v1.DropChangesRequ"
        b"est\x1a\x1e.palier.v1.DropChanges"
        b"Responseb\x06proto3"
    ),
]
